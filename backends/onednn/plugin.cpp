// The backend "onednn". docs/vendor-libraries.md describes it, and docs/backends.md the interface that it uses.
#include "conversion.h"

namespace ferrule::onednn {
namespace {

constexpr const char* backend_name = "onednn";
constexpr const char* conversion_type = "onednn.Conversion";

std::string library_version() {
  const dnnl::version_t& version = *dnnl::version();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." + std::to_string(version.patch);
}

api::Value start(const api::Value& group, const api::Value& /*sizes*/, int threads,
                 const std::vector<std::vector<std::string>>& options) {
  if (!options.empty()) throw api::Error(FERRULE_INPUT_ERROR, "onednn has no option \"" + options[0][0] + "\"");
  const FerruleDeleter destroy = [](void* state) { delete static_cast<Conversion*>(state); };
  FerruleValue result = {};
  const FerruleStatus status = ferrule_make_opaque(conversion_type, new Conversion(group, threads), destroy, &result);
  api::Value value = api::Value::adopt(result);
  if (status != FERRULE_OK) throw api::Error(status, value.as<std::string>());
  return value;
}

Conversion& conversion_in(const api::Value& network) {
  void* state = nullptr;
  if (ferrule_view_opaque(network.raw(), conversion_type, &state) == 0) {
    throw api::Error(FERRULE_INPUT_ERROR, "expected a network of the backend onednn");
  }
  return *static_cast<Conversion*>(state);
}

api::Value build(const api::Value& network) {
  try {
    return conversion_in(network).build();
  } catch (const dnnl::error& error) {
    refuse(std::string("oneDNN ") + error.what());
  }
}

}  // namespace

void add_converter(const std::string& op, Converter converter, const std::string& versions) {
  ask("plugin.add_converter", backend_name, op, versions,
      [converter = std::move(converter)](const api::Value& network, const api::Value& node) {
        conversion_in(network).convert(node, converter);
        return int{FERRULE_SHAPE_SPECIFIC};
      });
}

}  // namespace ferrule::onednn

FERRULE_PLUGIN(result) {
  using namespace ferrule::onednn;
  return ferrule::api::guarded(result, [] {
    ask("plugin.add_backend", backend_name, library_version(), &start, &build, false);
    add_elementwise_converters();
    add_norm_converters();
    add_window_converters();
    add_movement_converters();
    add_product_converters();
  });
}
