// The backend "cudnn". docs/vendor-libraries.md describes it, and docs/backends.md the interface that it uses.
#include "calls/call.h"
#include "engine.h"

namespace ferrule::cudnn {
namespace {

constexpr const char* backend_name = "cudnn";
constexpr const char* network_type = "cudnn.Network";

api::Value start_network(const api::Value& group, const api::Value& /*sizes*/, int /*threads*/,
                         const std::vector<std::vector<std::string>>& options) {
  if (!options.empty()) throw api::Error(FERRULE_INPUT_ERROR, "cudnn has no option \"" + options[0][0] + "\"");
  const FerruleDeleter destroy = [](void* state) { delete static_cast<Network*>(state); };
  FerruleValue result = {};
  return value_from(ferrule_make_opaque(network_type, new Network{group, {}}, destroy, &result), result);
}

Network& network_in(const api::Value& network) {
  void* state = nullptr;
  if (ferrule_view_opaque(network.raw(), network_type, &state) == 0) {
    throw api::Error(FERRULE_INPUT_ERROR, "expected a network of the backend cudnn");
  }
  return *static_cast<Network*>(state);
}

void add_converter(const std::string& op, const std::string& versions, std::function<Step(const Node&)> convert) {
  ask("plugin.add_converter", backend_name, op, versions,
      [convert = std::move(convert)](const api::Value& network, const api::Value& node) {
        network_in(network).steps.push_back(convert(Node(node)));
        return int{FERRULE_SHAPE_SPECIFIC};
      });
}

void add_backend() {
  const auto build = [](const api::Value& network) { return build_engine(network_in(network)); };
  ask("plugin.add_gpu_backend", backend_name, cudnn_version(), &start_network, build, false);
  add_converter("matmul_layer", "9.x", convert_matmul);
  add_converter("conv_layer", "9.x", convert_conv);
  // Until 9.10, heads of more than 128 features needed a Hopper GPU. NVIDIA's frontend bars 9.10.0 and 9.10.1, whose
  // attention is faulty.
  add_converter("attention_layer", ">=9,<9.10", [](const Node& node) { return convert_attention(node, 128); });
  add_converter("attention_layer", ">=9.10.2,<10", [](const Node& node) { return convert_attention(node, 256); });
  for (const char* op : {"add", "max", "min"}) {
    ask("plugin.add_converter", backend_name, op, "", [](const api::Value& /*network*/, const api::Value& /*node*/) {
      return "it takes this only as the bias, residual sum or ReLU of a product that nothing else reads";
    });
  }
}

}  // namespace
}  // namespace ferrule::cudnn

FERRULE_PLUGIN(result) { return ferrule::api::guarded(result, ferrule::cudnn::add_backend); }
