#pragma once

#include <unordered_map>

#include "driver/model.h"
#include "sessions/failure.h"
#include "sessions/profiler.h"
#include "sessions/session_options.h"

/// ONNX Runtime's sessions, on Ferrule. The Python package `ferrule.onnxruntime` and the library that serves its C API
/// are both thin layers over this one.
namespace ferrule::sessions {

/// The release of ONNX Runtime that programs are told they have.
inline constexpr const char* served_release = "1.32.0";
inline constexpr const char* provider_name = "CPUExecutionProvider";

/// An output that a caller asks for.
struct Fetch {
  size_t place;
  /// The run fills this in. A tensor that it holds before is the caller's memory for the output, and must have the
  /// output's type and shape.
  ffi::Any value;
};

/// A model that loads, describes itself, runs and fails as ONNX Runtime's session does. Any number of threads may use
/// it at once.
class Session : public driver::Model {
 public:
  /// Each throws a Failure.
  static std::shared_ptr<Session> open(const std::filesystem::path& path, const SessionOptions& options);
  static std::shared_ptr<Session> open(const ModelSource& source, const SessionOptions& options);

  const onnx::Declaration& declaration() const { return declaration_; }
  /// The inputs that have no initializer, and those that have one.
  const std::vector<runtime::Port>& plain_inputs() const { return plain_inputs_; }
  const std::vector<runtime::Port>& overridable_inputs() const { return overridable_inputs_; }
  /// The outputs, with the sizes and names that the file declares, and no formula for a size.
  const std::vector<runtime::Port>& declared_outputs() const { return declared_outputs_; }

  /// Places in `inputs()` and `outputs()`. Each throws an input error for a name that the model lacks.
  size_t input_place(std::string_view name) const;
  size_t output_place(std::string_view name) const;

  /// Takes a value for each of `inputs()`, with none for those left out, and converts none. It throws a Failure.
  void run(std::span<ffi::Any> values, std::span<Fetch> fetches, runtime::RunOptions options) const;

  /// Writes the profile and returns its file's name, or "" if there is none to write.
  std::string end_profiling() const { return profiler_ ? profiler_->finish() : ""; }
  /// In nanoseconds since 1970, or 0.
  uint64_t profiling_start_time() const { return profiler_ ? profiler_->start_time() : 0; }

 private:
  using Places = std::unordered_map<std::string_view, size_t>;

  Session(const ModelSource& source, const SessionOptions& options, onnx::Declaration declaration);

  void save_for_onnx_runtime(const ModelSource& source, const SessionOptions& options) const;
  runtime::Variant checked_variant(std::span<ffi::Any> values, const runtime::RunOptions& options) const;
  void deliver(std::span<ffi::Any> results, std::span<Fetch> fetches) const;

  onnx::Declaration declaration_;
  std::vector<runtime::Port> plain_inputs_;
  std::vector<runtime::Port> overridable_inputs_;
  std::vector<runtime::Port> declared_outputs_;
  Places input_places_;
  Places output_places_;

  bool flushes_subnormals_;
  std::unique_ptr<Profiler> profiler_;
  /// For `ferrule exec --verbose`.
  std::string name_;
  mutable std::atomic<bool> must_report_run_;
};

}  // namespace ferrule::sessions
