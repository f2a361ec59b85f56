// A backend that runs the operator neg on float32. docs/write-a-backend.md shows how to build it.
#include <ferrule/cpp_api.h>

#include <map>
#include <memory>

namespace {

using namespace ferrule::api;
using Values = std::vector<Value>;

/// For each value of a group: the input that it comes from, and its sign.
struct Network {
  std::map<int64_t, std::pair<size_t, float>> terms;
  Values outputs;
};

int64_t id_of(const Value& value) { return get_function("graph.id")(value).as<int64_t>(); }
Values inputs_of(const Value& owner) { return get_function("graph.inputs")(owner).as<Values>(); }
Values outputs_of(const Value& owner) { return get_function("graph.outputs")(owner).as<Values>(); }

Network& network_in(const Value& value) {
  void* state = nullptr;
  ferrule_view_opaque(value.raw(), "negate.network", &state);
  return *static_cast<Network*>(state);
}

Value start(const Value& group, const Value& /*sizes*/, int /*threads*/, const Value& /*options*/) {
  auto network = std::make_unique<Network>(Network{{}, outputs_of(group)});
  const Values inputs = inputs_of(group);
  for (size_t i = 0; i < inputs.size(); ++i) network->terms[id_of(inputs[i])] = {i, 1.0F};
  const FerruleDeleter deleter = [](void* state) { delete static_cast<Network*>(state); };
  FerruleValue opaque;
  ferrule_make_opaque("negate.network", network.release(), deleter, &opaque);
  return Value::adopt(opaque);
}

std::optional<std::string> convert_neg(const Value& network, const Value& node) {
  const Value x = inputs_of(node).at(0);
  if (get_function("graph.dtype")(x).as<std::string>() != "float32") return "it is not float32";
  auto& terms = network_in(network).terms;
  if (terms.count(id_of(x)) == 0) return "its input is a constant";
  const auto [input, sign] = terms.at(id_of(x));
  terms[id_of(outputs_of(node).at(0))] = {input, -sign};
  return std::nullopt;
}

Value build(const Value& value) {
  const Network& network = network_in(value);
  std::vector<std::pair<size_t, float>> terms;
  for (const Value& output : network.outputs) terms.push_back(network.terms.at(id_of(output)));
  return [terms](const std::vector<FerruleTensor>& inputs, const std::vector<FerruleTensor>& outputs,
                 const Value& /*sizes*/) {
    for (size_t k = 0; k < outputs.size(); ++k) {
      int64_t count = 1;
      for (size_t axis = 0; axis < outputs[k].rank; ++axis) count *= outputs[k].shape[axis];
      const auto* from = static_cast<const float*>(inputs[terms[k].first].data);
      for (int64_t i = 0; i < count; ++i) static_cast<float*>(outputs[k].data)[i] = terms[k].second * from[i];
    }
  };
}

}  // namespace

FERRULE_PLUGIN(result) {
  return guarded(result, [] {
    get_function("plugin.add_backend")("negate", "1.0", &start, &build, false);
    get_function("plugin.add_converter")("negate", "neg", "1.x", &convert_neg);
  });
}
