#include "sessions/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "arguments/values.h"
#include "base/near_matches.h"
#include "ffi/function.h"
#include "importers/onnx/writer.h"
#include "runtime/execution/stopping.h"
#include "runtime/memory/output_buffers.h"
#include "sessions/declared_outputs.h"
#include "sessions/environment.h"
#include "tuning/tuning.h"

namespace ferrule::sessions {
namespace {

using runtime::Port;

void report(std::string_view event, std::string_view model) {
  std::fputs(fmt::format("ferrule: {} {}\n", event, model).c_str(), stderr);
}

/// Nothing is declared by a .frl file, whatever its bytes happen to spell.
onnx::Declaration declaration_of(const ModelSource& source) {
  if (driver::is_precompiled(source)) return {};
  try {
    return driver::reading(source, [&] { return onnx::read_declaration(source.bytes); });
  } catch (const Error&) {
    return {};  // The load finds the same fault, and says more about it.
  }
}

Code load_failure_code(const Error& error, bool is_readable) {
  if (error.kind() == ErrorKind::Cancelled) return Code::ModelLoadCanceled;
  return error.kind() == ErrorKind::Model && !is_readable ? Code::InvalidProtobuf : Failure::code_for(error.kind());
}

/// ONNX Runtime converts no element type, and takes one element of any rank for a scalar.
void admit(const Port& port, ffi::Any& value) {
  if (value.tag() != FERRULE_TENSOR) return;
  const Tensor& tensor = value.tensor();
  if (tensor.dtype() != port.dtype) {
    throw input_error("input \"{}\": expected {}, got elements of type {}", port.name, type_text(port),
                      long_name_of(tensor.dtype()));
  }
  if (port.shape && port.shape->empty() && !tensor.shape().empty() && tensor.size() == 1) value = tensor.reshaped({});
}

runtime::OutputBuffer buffer_of(const ffi::Any& value) {
  if (value.tag() != FERRULE_TENSOR || value.tensor().dtype() == DType::String) return std::nullopt;
  return std::span(value.tensor().mutable_data(), value.tensor().bytes());
}

void check_fit(const Port& port, const ffi::Any& result, const Tensor& given) {
  const bool is_tensor = result.tag() == FERRULE_TENSOR;
  if (is_tensor && result.tensor().dtype() == given.dtype() && result.tensor().shape() == given.shape()) return;
  const auto text = [](const Tensor& tensor) {
    return fmt::format("{}[{}]", long_name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "));
  };
  throw Failure(input_error("output \"{}\" is {}, and the value given for it is {}", port.name,
                            is_tensor ? text(result.tensor()) : type_text(port), text(given)));
}

}  // namespace

std::shared_ptr<Session> Session::open(const std::filesystem::path& path, const SessionOptions& options) {
  ModelSource source;
  try {
    source = driver::source_from_file(path);
  } catch (const Error& error) {
    throw error.kind() == ErrorKind::Input ? Failure(Code::NoSuchFile, error) : Failure(error);
  }
  return open(source, options);
}

std::shared_ptr<Session> Session::open(const ModelSource& source, const SessionOptions& options) {
  const Profiler::Clock::time_point start = Profiler::Clock::now();
  onnx::Declaration declared = declaration_of(source);
  const bool is_readable = !declared.outputs.empty();
  std::shared_ptr<Session> session;
  try {
    check_entries(options);
    const ModelSource whole = with_given_data(source, options);
    runtime::run_stoppably({.cancel = options.load_cancel},
                           [&] { session.reset(new Session(whole, options, std::move(declared))); });
    if (!options.optimized_model_path.empty()) session->save_for_onnx_runtime(whole, options);
    if (options.profile_prefix) {
      session->profiler_ = std::make_unique<Profiler>(*options.profile_prefix, start);
      session->profiler_->add_load();
    }
  } catch (const Error& error) {
    throw Failure(load_failure_code(error, is_readable), error);
  }
  if (is_verbose()) report("loaded", session->name_);
  return session;
}

Session::Session(const ModelSource& source, const SessionOptions& options, onnx::Declaration declaration)
    : Model(source, tuning::with_chosen_precision(source, load_options(options, declaration))),
      declaration_(std::move(declaration)),
      declared_outputs_(outputs_as_declared(*this, declaration_, options)),
      flushes_subnormals_(options.entry(subnormals_entry) == "1"),
      name_(source.path.empty() ? fmt::format("a model of {} bytes", source.bytes.size()) : source.path.native()),
      must_report_run_(is_verbose()) {
  for (size_t i = 0; i < inputs().size(); ++i) {
    (inputs()[i].has_default ? overridable_inputs_ : plain_inputs_).push_back(inputs()[i]);
    input_places_.emplace(inputs()[i].name, i);
  }
  for (size_t i = 0; i < outputs().size(); ++i) output_places_.emplace(outputs()[i].name, i);
}

/// Ferrule's optimised form is native code, which ONNX has no way to hold. So the file is an equivalent model.
void Session::save_for_onnx_runtime(const ModelSource& source, const SessionOptions& options) const try {
  const std::filesystem::path path = options.optimized_model_path;
  if (declaration_.outputs.empty()) throw unsupported_error("only an ONNX model can be saved");
  if (path.extension() == ".ort") throw unsupported_error("Ferrule does not write the ORT format");
  std::error_code ignored;
  if (source.given_weights.empty() && std::filesystem::equivalent(path, source.path, ignored)) return;

  onnx::DataFile data{options.entry("session.optimized_model_external_initializers_file_name")};
  const std::string least = options.entry("session.optimized_model_external_initializers_min_size_in_bytes");
  if (!least.empty()) data.least_bytes = arguments::parse_integer(least);
  refuse_overwriting(path);
  if (!data.name.empty()) refuse_overwriting(path.parent_path() / data.name);
  driver::read_source(source, [&] { onnx::write_model(source, path, data); });
} catch (const Error& error) {
  throw error.at("cannot save the optimized model");
}

size_t Session::input_place(std::string_view name) const {
  const auto found = input_places_.find(name);
  return found == input_places_.end() ? runtime::find_input(inputs(), name) : found->second;
}

size_t Session::output_place(std::string_view name) const {
  if (const auto found = output_places_.find(name); found != output_places_.end()) return found->second;
  std::vector<std::string> names(outputs().size());
  std::ranges::transform(outputs(), names.begin(), &Port::name);
  throw input_error("the model has no output named '{}'{}", name, did_you_mean(name, names))
      .with_help(fmt::format("its outputs are \"{}\"", fmt::join(names, "\", \"")));
}

void Session::run(std::span<ffi::Any> values, std::span<Fetch> fetches, runtime::RunOptions options) const {
  if (fetches.empty()) throw Failure(input_error("no output is asked for"));
  const bool is_profiled = profiler_ && profiler_->is_recording();
  const auto start = is_profiled ? Profiler::Clock::now() : Profiler::Clock::time_point();
  const runtime::Variant variant = checked_variant(values, options);

  std::vector<runtime::OutputBuffer> buffers;
  for (const Fetch& fetch : fetches) {
    if (!buffer_of(fetch.value)) continue;
    buffers.resize(outputs().size());
    buffers[fetch.place] = buffer_of(fetch.value);
  }
  runtime::Profile calls;
  options.buffers = buffers;
  options.profile = is_profiled ? &calls : nullptr;
  options.flushes_subnormals = flushes_subnormals_;
  std::vector<ffi::Any> results;
  try {
    results = variant->run(values, options);
  } catch (const Error& error) {
    throw Failure(Code::Fail, error);
  }
  deliver(results, fetches);

  if (is_profiled) profiler_->add_run(start, variant->description(), calls);
  if (must_report_run_ && must_report_run_.exchange(false)) report("ran", name_);
}

runtime::Variant Session::checked_variant(std::span<ffi::Any> values, const runtime::RunOptions& options) const try {
  for (size_t i = 0; i < values.size(); ++i) admit(inputs()[i], values[i]);
  return variant_for(values, options);
} catch (const Error& error) {
  throw Failure(error);
}

void Session::deliver(std::span<ffi::Any> results, std::span<Fetch> fetches) const {
  // An output may be asked for twice, so these are in the order of the fetches.
  std::vector<runtime::OutputBuffer> buffers;
  std::vector<ffi::Any> sources;
  for (Fetch& fetch : fetches) {
    ffi::Any& result = results[fetch.place];
    if (const runtime::OutputBuffer buffer = buffer_of(fetch.value)) {
      check_fit(outputs()[fetch.place], result, fetch.value.tensor());
      buffers.push_back(buffer);
      sources.push_back(result);
    } else {
      // With no owner it is an input's memory, or another fetch's.
      fetch.value = result.tag() == FERRULE_TENSOR && !result.tensor().owner() ? result.tensor().copy() : result;
    }
  }
  runtime::fill_buffers(buffers, sources);
}

}  // namespace ferrule::sessions
