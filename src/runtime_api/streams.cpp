#include "runtime/state/stream.h"
#include "runtime_api/boundary.h"
#include "runtime_api/model_handle.h"
#include "runtime_api/running.h"

using namespace ferrule;
using namespace ferrule::c_interface;

struct FerruleStream : runtime::Stream {
  using Stream::Stream;
};

FerruleStatus ferrule_stream_create(const FerruleModel* model, const FerruleCarry* carries, size_t carry_count,
                                    FerruleStream** stream, FerruleValue* error) {
  return attempt(error, [&] {
    *given(stream, "stream") = nullptr;
    runtime::CarryNames names;
    for (const FerruleCarry& carry : given(carries, carry_count, "carries")) {
      names.emplace_back(given(carry.output, "output"), given(carry.input, "input"));
    }
    *stream = new FerruleStream(given(model, "model")->model, names.empty() ? std::nullopt : std::optional(names));
  });
}

FerruleStatus ferrule_stream_copy(const FerruleStream* stream, FerruleStream** copy, FerruleValue* error) {
  return attempt(error, [&] {
    *given(copy, "copy") = nullptr;
    *copy = new FerruleStream(*given(stream, "stream"));
  });
}

void ferrule_stream_free(FerruleStream* stream) { delete stream; }

FerruleStatus ferrule_stream_run(FerruleStream* stream, const FerruleTensor* inputs, size_t input_count,
                                 FerruleBuffer* outputs, size_t output_count, const FerruleRunOptions* options,
                                 FerruleValue* error) {
  return attempt(error, [&] {
    const runtime::Model& model = given(stream, "stream")->model();
    CallersBuffers buffers(model, outputs, output_count);
    for (const runtime::Carry& carry : stream->carries()) buffers.ignore(carry.output);
    std::vector<ffi::Any> values = input_values(model, inputs, input_count);
    stream->run(values, buffers.options(options), [&](std::span<ffi::Any> results) { buffers.fill(results); });
  });
}

FerruleStatus ferrule_stream_run_values(FerruleStream* stream, const FerruleValue* inputs, size_t input_count,
                                        const FerruleRunOptions* options, FerruleValue* result) {
  return deliver(result, [&] {
    std::vector<ffi::Any> values = input_values(given(stream, "stream")->model(), inputs, input_count);
    return ffi::Any::list(stream->run(values, run_options(options)));
  });
}

int64_t ferrule_stream_length(const FerruleStream* stream) { return stream == nullptr ? 0 : stream->length(); }

FerruleStatus ferrule_stream_rewind(FerruleStream* stream, int64_t length, FerruleValue* error) {
  return attempt(error, [&] { given(stream, "stream")->rewind(length); });
}

FerruleStatus ferrule_stream_state(const FerruleStream* stream, FerruleValue* result) {
  return deliver(result, [&] { return ffi::Any::list(given(stream, "stream")->states()); });
}
