// Running a session: by names, on another thread, or through a binding.

#include <algorithm>
#include <thread>

#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

using sessions::Fetch;
using sessions::Session;

runtime::RunOptions run_options(Nullable<const OrtRunOptions> given) {
  return {.cancel = given.pointer == nullptr ? nullptr : &given.pointer->terminate};
}

/// A sequence of tensors and a map are both lists, so only their kinds tell them apart.
ffi::Any input_value(const runtime::Port& port, const OrtValue& given) {
  if (given.kind.is_sequence == port.is_sequence && given.kind.key_dtype.has_value() == port.key_dtype.has_value()) {
    return given.value;
  }
  throw input_error("input \"{}\": expected {}, got another kind of value", port.name, type_text(port));
}

Fetch fetch_of(const Session& session, const char* name, const OrtValue* memory) {
  const size_t place = session.output_place(name);
  require_whole_bytes(session.outputs()[place].dtype);
  return {place, memory == nullptr ? ffi::Any() : memory->value};
}

OrtValue value_of(const Session& session, const Fetch& fetch) {
  return {fetch.value, OrtValueKind::of(session.outputs()[fetch.place])};
}

/// A run whose arguments have been read, so that it can go on after its call has returned.
class Request {
 public:
  Request(const Session& session, std::span<const char* const> input_names, std::span<const OrtValue* const> inputs,
          std::span<const char* const> output_names, std::span<OrtValue*> outputs)
      : session_(session), inputs_(session.inputs().size()), outputs_(outputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const size_t place = session.input_place(required(input_names[i]));
      inputs_[place] = input_value(session.inputs()[place], *required(inputs[i]));
    }
    fetches_.reserve(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      fetches_.push_back(fetch_of(session, required(output_names[i]), outputs[i]));
  }

  void run(Nullable<const OrtRunOptions> options) {
    session_.run(inputs_, fetches_, run_options(options));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i] == nullptr) outputs_[i] = new OrtValue;
      *outputs_[i] = value_of(session_, fetches_[i]);
    }
  }

 private:
  const Session& session_;
  std::vector<ffi::Any> inputs_;
  std::vector<Fetch> fetches_;
  std::span<OrtValue*> outputs_;
};

void bind_output(OrtIoBinding& binding, const char* name, const OrtValue* memory) {
  const Fetch fetch = fetch_of(*binding.session, name, memory);
  const auto place = std::ranges::find(binding.outputs, fetch.place, &Fetch::place) - binding.outputs.begin();
  for (std::vector<Fetch>* fetches : {&binding.outputs, &binding.results}) {
    (place == std::ssize(*fetches) ? fetches->emplace_back() : (*fetches)[place]) = fetch;
  }
}

}  // namespace

void Run(OrtSession* held, Nullable<const OrtRunOptions> options, Nullable<const char* const> input_names,
         Nullable<const OrtValue* const> inputs, size_t input_count, Nullable<const char* const> output_names,
         size_t output_count, Nullable<OrtValue*> outputs) {
  Request(*held->session, input_names.items(input_count), inputs.items(input_count), output_names.items(output_count),
          outputs.items(output_count))
      .run(options);
}

void RunAsync(OrtSession* held, Nullable<const OrtRunOptions> options, Nullable<const char* const> input_names,
              Nullable<const OrtValue* const> inputs, size_t input_count, Nullable<const char* const> output_names,
              size_t output_count, Nullable<OrtValue*> outputs, RunAsyncCallbackFn callback, Nullable<void> state) {
  auto request = std::make_unique<Request>(*held->session, input_names.items(input_count), inputs.items(input_count),
                                           output_names.items(output_count), outputs.items(output_count));
  std::thread([=, request = std::move(request), session = held->session]() mutable {
    OrtStatus* status = nullptr;
    try {
      request->run(options);
    } catch (...) {
      status = current_status("RunAsync");
    }
    // Once it has been called back, the program may free the allocators of its values, or end.
    request.reset();
    session.reset();
    callback(state.pointer, outputs.pointer, status == nullptr ? output_count : 0, status);
  }).detach();
}

void CreateIoBinding(OrtSession* held, OrtIoBinding** out) {
  *out = new OrtIoBinding{held->session, std::vector<ffi::Any>(held->session->inputs().size())};
}

void BindInput(OrtIoBinding* binding, const char* name, const OrtValue* value) {
  const size_t place = binding->session->input_place(name);
  binding->inputs[place] = input_value(binding->session->inputs()[place], *value);
}

void BindOutput(OrtIoBinding* binding, const char* name, const OrtValue* value) { bind_output(*binding, name, value); }

void BindOutputToDevice(OrtIoBinding* binding, const char* name, const OrtMemoryInfo* /*memory*/) {
  bind_output(*binding, name, nullptr);
}

void ClearBoundInputs(OrtIoBinding* binding) noexcept { std::ranges::fill(binding->inputs, ffi::Any()); }

void ClearBoundOutputs(OrtIoBinding* binding) noexcept {
  binding->outputs.clear();
  binding->results.clear();
}

void RunWithBinding(OrtSession* held, Nullable<const OrtRunOptions> options, const OrtIoBinding* binding) {
  if (binding->session != held->session) throw input_error("the binding belongs to another session");
  // A run may replace an input by a copy, and the next must see what the caller writes to the original.
  std::vector<ffi::Any> inputs = binding->inputs;
  binding->results = binding->outputs;
  held->session->run(inputs, binding->results, run_options(options));
}

void GetBoundOutputNames(const OrtIoBinding* binding, OrtAllocator* allocator, char** text, size_t** lengths,
                         size_t* count) {
  *text = nullptr;
  *lengths = nullptr;
  *count = binding->outputs.size();
  if (*count == 0) return;
  *lengths = static_cast<size_t*>(allocate(allocator, *count * sizeof(size_t)));
  std::string names;
  for (size_t i = 0; i < *count; ++i) {
    const std::string& name = binding->session->outputs()[binding->outputs[i].place].name;
    (*lengths)[i] = name.size();
    names += name;
  }
  *text = allocate_text(allocator, names);
}

void GetBoundOutputValues(const OrtIoBinding* binding, OrtAllocator* allocator, OrtValue*** values, size_t* count) {
  *count = binding->results.size();
  *values = *count == 0 ? nullptr : static_cast<OrtValue**>(allocate(allocator, *count * sizeof(void*)));
  for (size_t i = 0; i < *count; ++i) (*values)[i] = new OrtValue(value_of(*binding->session, binding->results[i]));
}

}  // namespace ferrule::ort_api
