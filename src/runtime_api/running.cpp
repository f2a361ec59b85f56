#include "runtime_api/running.h"

#include <algorithm>

#include "runtime/memory/output_buffers.h"
#include "runtime_api/boundary.h"
#include "runtime_api/model_handle.h"

struct FerruleCancelToken : ferrule::runtime::CancelToken {};

namespace ferrule::c_interface {
namespace {

static_assert(FERRULE_MAX_RANK == max_rank);

std::vector<ffi::Any> room_for_inputs(const runtime::Model& model, size_t count) {
  if (count > model.inputs().size()) throw input_error("expected {} inputs, got {}", model.inputs().size(), count);
  return std::vector<ffi::Any>(model.inputs().size());
}

ffi::Any view_of(const FerruleTensor& tensor, const runtime::Port& port) try {
  if (tensor.dtype == nullptr) return {};
  const std::optional<DType> dtype = dtype_named(tensor.dtype);
  if (!dtype || is_address(*dtype)) throw input_error("\"{}\" is not a numeric element type", tensor.dtype);
  if (tensor.rank > max_rank) throw input_error("its rank is {}, and the limit is {}", tensor.rank, max_rank);
  const std::span shape = given(tensor.shape, tensor.rank, "shape");
  if (byte_size(*dtype, shape) > 0) given(tensor.data, "data");
  return Tensor(*dtype, {shape.begin(), shape.end()}, tensor.data, nullptr);
} catch (const Error& error) {
  throw error.at(fmt::format("input \"{}\"", port.name));
}

void describe(const ffi::Any& output, const runtime::Port& port, FerruleBuffer& buffer) {
  buffer = {buffer.data, buffer.capacity};
  if (output.is_none()) return;
  if (output.tag() != FERRULE_TENSOR || output.tensor().dtype() == DType::String ||
      output.tensor().shape().size() > max_rank) {
    throw input_error("output \"{}\" is {}, which no buffer holds", port.name, type_text(port))
        .with_help("use ferrule_model_run_values");
  }
  const Tensor& tensor = output.tensor();
  buffer.bytes = tensor.bytes();
  buffer.dtype = long_name_of(tensor.dtype()).data();
  buffer.rank = tensor.shape().size();
  std::ranges::copy(tensor.shape(), buffer.shape);
}

runtime::OutputBuffer memory_of(const FerruleBuffer& buffer) {
  return std::span(static_cast<std::byte*>(buffer.data), buffer.data == nullptr ? 0 : buffer.capacity);
}

}  // namespace

runtime::RunOptions run_options(const FerruleRunOptions* given_options) {
  const FerruleRunOptions options = options_from(given_options);
  const bool has_timeout = options.timeout_seconds != 0;
  return {.deadline = has_timeout ? runtime::deadline_after(options.timeout_seconds) : runtime::no_deadline,
          .cancel = options.cancel};
}

std::vector<ffi::Any> input_values(const runtime::Model& model, const FerruleTensor* inputs, size_t count) {
  const std::span tensors = given(inputs, count, "inputs");
  std::vector<ffi::Any> values = room_for_inputs(model, count);
  for (size_t i = 0; i < count; ++i) values[i] = view_of(tensors[i], model.inputs()[i]);
  return values;
}

std::vector<ffi::Any> input_values(const runtime::Model& model, const FerruleValue* inputs, size_t count) {
  std::vector<ffi::Any> values = room_for_inputs(model, count);
  std::ranges::transform(given(inputs, count, "inputs"), values.begin(), borrow);
  return values;
}

CallersBuffers::CallersBuffers(const runtime::Model& model, FerruleBuffer* buffers, size_t count)
    : ports_(model.outputs()), buffers_(given(buffers, count, "outputs")) {
  if (count != ports_.size()) throw input_error("expected buffers for {} outputs, got {}", ports_.size(), count);
  memory_.resize(count);
  std::ranges::transform(buffers_, memory_.begin(), memory_of);
}

runtime::RunOptions CallersBuffers::options(const FerruleRunOptions* given) const {
  runtime::RunOptions options = run_options(given);
  options.buffers = memory_;
  return options;
}

void CallersBuffers::fill(std::span<ffi::Any> results) const {
  for (size_t i = 0; i < results.size(); ++i) describe(results[i], ports_[i], buffers_[i]);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!memory_[i] || buffers_[i].bytes <= memory_[i]->size()) continue;
    throw input_error("output \"{}\" needs {} bytes, and its buffer has {}", ports_[i].name, buffers_[i].bytes,
                      memory_[i]->size());
  }
  runtime::fill_buffers(memory_, results);
}

}  // namespace ferrule::c_interface

using namespace ferrule;
using namespace ferrule::c_interface;

FerruleCancelToken* ferrule_cancel_token_create() { return new (std::nothrow) FerruleCancelToken; }
void ferrule_cancel_token_free(FerruleCancelToken* token) { delete token; }

void ferrule_cancel(FerruleCancelToken* token) {
  if (token != nullptr) token->cancel();
}

FerruleStatus ferrule_model_run(const FerruleModel* model, const FerruleTensor* inputs, size_t input_count,
                                FerruleBuffer* outputs, size_t output_count, const FerruleRunOptions* options,
                                FerruleValue* error) {
  return attempt(error, [&] {
    const runtime::Model& loaded = *given(model, "model")->model;
    const CallersBuffers buffers(loaded, outputs, output_count);
    std::vector<ffi::Any> values = input_values(loaded, inputs, input_count);
    std::vector<ffi::Any> results = loaded.run(values, buffers.options(options));
    buffers.fill(results);
  });
}

FerruleStatus ferrule_model_run_values(const FerruleModel* model, const FerruleValue* inputs, size_t input_count,
                                       const FerruleRunOptions* options, FerruleValue* result) {
  return deliver(result, [&] {
    const runtime::Model& loaded = *given(model, "model")->model;
    std::vector<ffi::Any> values = input_values(loaded, inputs, input_count);
    return ffi::Any::list(loaded.run(values, run_options(options)));
  });
}
