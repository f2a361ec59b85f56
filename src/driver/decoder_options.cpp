#include "driver/decoder_options.h"

#include <algorithm>
#include <set>

#include "base/lists.h"
#include "base/near_matches.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/index_maps.h"
#include "ops/nn/attention.h"
#include "ops/require.h"
#include "passes/passes.h"

namespace ferrule::driver {
namespace {

void keep_last_positions(ImportedModel& model, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto port = std::ranges::find(model.outputs, name, &DeclaredPort::name);
    if (port == model.outputs.end()) {
      std::vector<std::string> known(model.outputs.size());
      std::ranges::transform(model.outputs, known.begin(), &DeclaredPort::name);
      throw input_error("last_position: the model has no output named \"{}\"{}", name, did_you_mean(name, known));
    }
    if (port->shape && port->shape->size() > 1) (*port->shape)[1] = {1};
  }
  const auto last_position_of = [&](const std::string& name, Value output) {
    if (!is_listed(names, name)) return output;
    if (output.rank() < 2) throw input_error("last_position: the output \"{}\" has no axis 1", name);
    output = ops::require(output, output.dim(1) > 0, "last_position: there is no position");
    return ops::slice_axis(output, 1, output.dim(1) - 1, 1);
  };
  if (model.program) model.program = change_ports(*model.program, {.output = last_position_of});
}

/// The node that makes an output by adding positions to an input of [batch, heads, positions, features], or null.
const Node* cache_update_behind(Value output, DType dtype) {
  const Node* node = output.producer();
  if (node == nullptr || !is_any<ops::Concat, ops::ExtendCache>(*node)) return nullptr;
  const Value past = node->inputs[0];
  return past.producer() == nullptr && past.uses() == 1 && past.dtype() == dtype && past.rank() == 4 ? node : nullptr;
}

void keep_caches_in_float16(ImportedModel& model) {
  if (!model.program) {
    throw input_error("kv_cache: the caches cannot be found, since nothing can be compiled yet: {}", model.waiting_for)
        .with_help("give `shapes`, or leave the option out");
  }
  model.program = passes::remove_identities(*model.program);
  std::set<const Node*> updates;
  std::set<std::string> names;
  for (size_t i = 0; i < model.program->outputs().size(); ++i) {
    const Node* update = cache_update_behind(model.program->outputs()[i], DType::F32);
    if (update == nullptr) continue;
    updates.insert(update);
    names.insert({update->inputs[0].name(), model.program->output_names()[i]});
  }
  if (updates.empty()) {
    const auto is_narrow = [](Value output) { return cache_update_behind(output, DType::F16) != nullptr; };
    if (std::ranges::any_of(model.program->outputs(), is_narrow)) return;
    throw input_error("kv_cache: no output of the model is a float32 cache that grows from an input")
        .with_help("leave the option out; a decoder whose caches lie in a branch, as merged ones do, cannot take it");
  }
  for (std::vector<DeclaredPort>* ports : {&model.inputs, &model.outputs}) {
    for (DeclaredPort& port : *ports) port.dtype = names.contains(port.name) ? DType::F16 : port.dtype;
  }

  const auto input_type = [&](Value input) {
    return names.contains(input.name()) ? TensorType{DType::F16, input.shape()} : input.type();
  };
  const auto output = [&](const std::string& name, Value wide) {
    return names.contains(name) ? match<ops::Cast>(wide)[0] : wide;
  };
  const auto update_in_float16 = [&](GraphBuilder& graph, const Node& node, Values inputs) -> Values {
    if (!updates.contains(&node)) return {};
    for (Value& input : inputs) input = is_float(input.dtype()) ? ops::cast(input, DType::F16) : input;
    return {ops::cast(graph.add(node.op, std::move(inputs)).front(), DType::F32)};
  };
  model.program = change_ports(*model.program, {input_type, output}, update_in_float16);
}

}  // namespace

ImportedModel with_decoder_options(ImportedModel model, const Options& options) {
  if (options.last_position) keep_last_positions(model, *options.last_position);
  if (options.kv_cache == "float16") keep_caches_in_float16(model);
  return model;
}

}  // namespace ferrule::driver
