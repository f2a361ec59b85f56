#include <algorithm>

#include "runtime/memory/output_buffers.h"
#include "runtime_api/boundary.h"
#include "runtime_api/model_handle.h"

using namespace ferrule;
using namespace ferrule::c_interface;

struct FerruleCancelToken : runtime::CancelToken {};

static_assert(FERRULE_MAX_RANK == max_rank);

namespace {

runtime::RunOptions run_options(const FerruleRunOptions* given_options) {
  const FerruleRunOptions options = options_from(given_options);
  const bool has_timeout = options.timeout_seconds != 0;
  return {.deadline = has_timeout ? runtime::deadline_after(options.timeout_seconds) : runtime::no_deadline,
          .cancel = options.cancel};
}

/// A none for each input of the model, of which the caller gives the first `count`.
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
    const std::span tensors = given(inputs, input_count, "inputs");
    const std::span buffers = given(outputs, output_count, "outputs");
    if (output_count != loaded.outputs().size()) {
      throw input_error("expected buffers for {} outputs, got {}", loaded.outputs().size(), output_count);
    }
    std::vector<ffi::Any> values = room_for_inputs(loaded, input_count);
    for (size_t i = 0; i < input_count; ++i) values[i] = view_of(tensors[i], loaded.inputs()[i]);
    std::vector<runtime::OutputBuffer> memory(output_count);
    std::ranges::transform(buffers, memory.begin(), memory_of);
    runtime::RunOptions chosen = run_options(options);
    chosen.buffers = memory;
    std::vector<ffi::Any> results = loaded.run(values, chosen);
    for (size_t i = 0; i < output_count; ++i) describe(results[i], loaded.outputs()[i], buffers[i]);
    for (size_t i = 0; i < output_count; ++i) {
      if (buffers[i].bytes <= memory[i]->size()) continue;
      throw input_error("output \"{}\" needs {} bytes, and its buffer has {}", loaded.outputs()[i].name,
                        buffers[i].bytes, memory[i]->size());
    }
    runtime::fill_buffers(memory, results);
  });
}

FerruleStatus ferrule_model_run_values(const FerruleModel* model, const FerruleValue* inputs, size_t input_count,
                                       const FerruleRunOptions* options, FerruleValue* result) {
  return deliver(result, [&] {
    const runtime::Model& loaded = *given(model, "model")->model;
    std::vector<ffi::Any> values = room_for_inputs(loaded, input_count);
    std::ranges::transform(given(inputs, input_count, "inputs"), values.begin(), borrow);
    return ffi::Any::list(loaded.run(values, run_options(options)));
  });
}
