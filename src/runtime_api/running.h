#pragma once

#include <ferrule/runtime.h>

#include "runtime/model.h"

/// The arguments of a run, which a model and a stream take alike.
namespace ferrule::c_interface {

runtime::RunOptions run_options(const FerruleRunOptions* options);

/// A value for each input of the model, of which the caller gives the first `count`.
std::vector<ffi::Any> input_values(const runtime::Model& model, const FerruleTensor* inputs, size_t count);
std::vector<ffi::Any> input_values(const runtime::Model& model, const FerruleValue* inputs, size_t count);

/// The caller's memory for each output of a model.
class CallersBuffers {
 public:
  CallersBuffers(const runtime::Model& model, FerruleBuffer* buffers, size_t count);

  /// For an output that the caller does not get.
  void ignore(size_t output) { memory_[output].reset(); }
  /// They refer to this object.
  runtime::RunOptions options(const FerruleRunOptions* given) const;
  /// Describes the results in the buffers, and then copies them there or throws because one is too small.
  void fill(std::span<ffi::Any> results) const;

 private:
  std::span<const runtime::Port> ports_;
  std::span<FerruleBuffer> buffers_;
  std::vector<runtime::OutputBuffer> memory_;
};

}  // namespace ferrule::c_interface
