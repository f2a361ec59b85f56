#include "runtime/format/format.h"
#include "runtime/threads/thread_pool.h"
#include "runtime_api/boundary.h"
#include "runtime_api/model_handle.h"

using namespace ferrule;
using namespace ferrule::c_interface;

namespace {

FerruleStatus load(const FerruleLoadOptions* given_options, FerruleModel** model, FerruleValue* error,
                   FunctionRef<runtime::Bundle(const FerruleLoadOptions&)> read) {
  return attempt(error, [&] {
    *given(model, "model") = nullptr;
    const FerruleLoadOptions options = options_from(given_options);
    const runtime::Settings settings(options.threads != 0 ? options.threads : runtime::default_threads(),
                                     options.memory_limit != 0 ? std::optional(options.memory_limit) : std::nullopt);
    *model = new FerruleModel(std::make_unique<runtime::Model>(read(options), settings));
  });
}

}  // namespace

const char* ferrule_version() { return FERRULE_VERSION; }

FerruleStatus ferrule_load_plugin(const char* path, FerruleValue* error) {
  return attempt(error, [&] { registry().get("plugin.load").call(given(path, "path")); });
}

FerruleStatus ferrule_model_load(const char* path, const FerruleLoadOptions* options, FerruleModel** model,
                                 FerruleValue* error) {
  return load(options, model, error, [&](const FerruleLoadOptions& known) {
    using enum runtime::WeightStorage;
    return runtime::read_frl(given(path, "path"), known.map_weights != 0 ? Mapped : Copied);
  });
}

FerruleStatus ferrule_model_load_memory(const void* data, size_t size, const FerruleLoadOptions* options,
                                        FerruleModel** model, FerruleValue* error) {
  return load(options, model, error, [&](const FerruleLoadOptions& known) {
    const std::span bytes = given(static_cast<const char*>(data), size, "data");
    const std::shared_ptr<const void> lender(known.borrow_memory != 0 ? data : nullptr, [](const void*) {});
    return runtime::read_frl_bytes({bytes.data(), bytes.size()}, lender);
  });
}

void ferrule_model_free(FerruleModel* model) { delete model; }
