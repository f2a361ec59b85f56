#include <ferrule/compiler.h>

#include "compiler_api/named_options.h"
#include "driver/builtins.h"
#include "driver/compiler.h"
#include "driver/model.h"
#include "driver/source_files.h"
#include "os/log.h"
#include "runtime/format/format.h"
#include "runtime_api/boundary.h"
#include "runtime_api/model_handle.h"
#include "tuning/tuning.h"

using namespace ferrule;
using namespace ferrule::c_interface;

ffi::Registry& c_interface::registry() { return driver::registry(); }

namespace {

FerruleStatus compile(FerruleValue options, FerruleModel** model, FerruleValue* error,
                      FunctionRef<ModelSource()> source) {
  return attempt(error, [&] {
    *given(model, "model") = nullptr;
    const driver::Options chosen = compiler_options(borrow(options));
    const ModelSource opened = source();
    *model = new FerruleModel(std::make_unique<driver::Model>(opened, tuning::with_chosen_precision(opened, chosen)));
  });
}

}  // namespace

FerruleStatus ferrule_start_compiler(FerruleValue* error) {
  return attempt(error, [] { registry(); });
}

FerruleStatus ferrule_set_warning_handler(FerruleValue function, FerruleValue* error) {
  return attempt(error, [&] {
    WarningHandler handler;
    if (function.tag != FERRULE_NONE) {
      handler = [callee = ffi::Function(borrow(function))](const std::string& message) { callee.call(message); };
    }
    set_warning_handler(std::move(handler));
  });
}

FerruleStatus ferrule_compile(const char* path, FerruleValue options, FerruleModel** model, FerruleValue* error) {
  return compile(options, model, error, [&] { return driver::source_from_file(given(path, "path")); });
}

FerruleStatus ferrule_compile_memory(const void* data, size_t size, FerruleValue options, FerruleModel** model,
                                     FerruleValue* error) {
  return compile(options, model, error, [&] {
    const std::span bytes = given(static_cast<const char*>(data), size, "data");
    const auto copy = std::make_shared<const std::string>(bytes.begin(), bytes.end());
    return ModelSource{*copy, copy};
  });
}

FerruleStatus ferrule_compile_to_file(const char* path, const char* output_path, FerruleValue options,
                                      FerruleValue* error) {
  return attempt(error, [&] {
    const driver::Options chosen = compiler_options(borrow(options));
    const ModelSource source = driver::source_from_file(given(path, "path"));
    const runtime::Bundle bundle = driver::reading(
        source, [&] { return driver::compile_to_save(source, tuning::with_chosen_precision(source, chosen)); });
    driver::refuse_overwriting(source, chosen, given(output_path, "output_path"));
    runtime::save_frl(bundle, output_path);
  });
}

FerruleStatus ferrule_model_save(const FerruleModel* model, const char* path, FerruleValue* error) {
  return attempt(error, [&] { given(model, "model")->model->save(given(path, "path")); });
}
