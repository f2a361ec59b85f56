#include "cli/inspect/inspection.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/lists.h"
#include "driver/builtins.h"
#include "driver/compiler.h"
#include "driver/interface.h"
#include "driver/offload.h"
#include "driver/pipeline.h"
#include "importers/importer.h"
#include "loop/printer.h"
#include "schedule/schedule.h"

namespace ferrule::cli {
namespace {

using namespace driver;
using Box = Inspection::Box;

void add_weight(Inspection& inspection, const Tensor& tensor) {
  Inspection::Weights& weights = inspection.weights[tensor.dtype()];
  ++weights.tensors;
  weights.elements += tensor.size();
  weights.bytes += (tensor.size() * bits_of(tensor.dtype()) + 7) / 8;
}

/// The constants that came from the file. Those that converters make up have no name, and are small.
void add_weights(Inspection& inspection, const Program& program) {
  std::unordered_set<const std::byte*> seen;
  for_each_node(program.body(), [&](const Node& node) {
    if (node.op.name() != "constant") return;
    const Tensor& tensor = node.output().constant();
    const bool is_from_file = !node.output().name().empty() || node.origin.empty() || tensor.size() > int64_t{max_rank};
    if (is_from_file && seen.insert(tensor.data()).second) add_weight(inspection, tensor);
  });
}

/// Finds which boxes feed which, by following values back through the nodes that write no memory of their own.
class Connector {
 public:
  Connector(const Program& program, std::vector<Box>& boxes) : program_(program), boxes_(boxes) {}

  void add(const Node& root) {
    Box& box = boxes_.back();
    const Sources sources = sources_of(root.inputs);
    box.reads = sources.boxes;
    box.inputs = sources.inputs;
    if (!root.outputs.empty()) box.result = to_string(root.output().type());
    roots_[&root] = boxes_.size() - 1;
  }

  void add_outputs() {
    for (size_t i = 0; i < program_.outputs().size(); ++i) {
      for (const size_t box : sources_of({program_.outputs()[i]}).boxes) {
        boxes_[box].outputs.push_back(program_.output_names()[i]);
      }
    }
  }

 private:
  struct Sources {
    std::vector<size_t> boxes;
    std::vector<std::string> inputs;
  };

  Sources sources_of(Values pending) const {
    Sources sources;
    std::unordered_set<int> seen;
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (!seen.insert(value.id()).second) continue;
      const Node* producer = value.producer();
      if (producer == nullptr) {
        if (std::ranges::count(program_.inputs(), value) > 0) sources.inputs.push_back(value.name());
      } else if (const auto root = roots_.find(producer); root != roots_.end()) {
        add_once(sources.boxes, root->second);
      } else {
        pending.insert(pending.end(), producer->inputs.begin(), producer->inputs.end());
        for (const Region& region : producer->regions) {
          pending.insert(pending.end(), region.results.begin(), region.results.end());
        }
      }
    }
    return sources;
  }

  const Program& program_;
  std::vector<Box>& boxes_;
  std::unordered_map<const Node*, size_t> roots_;
};

void add_boxes(Inspection& inspection, const Program& program, const Schedule& loops) {
  Connector connector(program, inspection.boxes);
  for (int64_t i = 0; i < std::ssize(loops.steps); ++i) {
    const EntryStep& step = loops.steps[i];
    if (step.kind.empty()) continue;
    inspection.boxes.push_back({.step = i, .kernel = step.kernel});
    if (step.root != nullptr) connector.add(*step.root);
    if (!step.kernel.empty()) inspection.scripts[step.kernel];
  }
  connector.add_outputs();
  for (const loop::Function& function : loops.module.functions) {
    if (inspection.scripts.contains(function.name)) inspection.scripts[function.name] = loop::to_string(function);
  }
}

/// Fills in what the artifact's description says, for boxes that have their `step`.
void adopt(Inspection& inspection, runtime::Artifact artifact) {
  if (!artifact.description.nodes.empty()) inspection.nodes = artifact.description.nodes;
  for (Box& box : inspection.boxes) {
    const runtime::Step& step = artifact.description.steps[box.step];
    box.kind = step.kind;
    box.nodes = step.nodes;
    box.backend = step.backend;
    box.flops = step.flops;
    box.bytes = step.bytes;
  }
  inspection.artifact = std::move(artifact);
}

void add_boxes(Inspection& inspection, const Survey& survey) {
  const auto has_port = [](const std::vector<DeclaredPort>& ports, const std::string& name) {
    return std::ranges::any_of(ports, [&](const DeclaredPort& port) { return port.name == name && !port.has_default; });
  };
  std::unordered_map<std::string, size_t> makers;
  for (const Survey::Node& node : survey.nodes) {
    Box box{.kind = node.op, .nodes = {static_cast<int>(inspection.nodes.size())}};
    if (!node.is_supported) {
      box.backend = "unsupported";
      inspection.unsupported[node.op].push_back(node.name);
    }
    for (const std::string& name : node.inputs) {
      if (makers.contains(name)) add_once(box.reads, makers.at(name));
      if (has_port(survey.model.inputs, name)) add_once(box.inputs, name);
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty()) makers[name] = inspection.boxes.size();
      if (has_port(survey.model.outputs, name)) box.outputs.push_back(name);
    }
    inspection.nodes.push_back({node.name, node.op, box.backend});
    inspection.boxes.push_back(std::move(box));
  }
}

}  // namespace

Inspection inspect_compiling(const ImportedModel& model, std::span<const runtime::Port> ports, const Options& options) {
  Inspection inspection;
  add_weights(inspection, *model.program);
  const Target target = target_named(options.target);
  adopt(inspection,
        compile(model, ports, options, threads_of(options),
                [&](const Program& program, const Schedule& loops) { add_boxes(inspection, program, loops); }));
  inspection.targets = {target.name};
  inspection.signature = {{ports.begin(), ports.end()}, inspection.artifact->description.outputs, model.metadata};
  if (inspection.nodes.empty()) {  // Program text need not name its sources.
    for_each_node(model.program->body(), [&](const Node& node) {
      inspection.nodes.push_back({node.outputs.empty() ? "" : node.output().name(), std::string(node.op.name())});
    });
  }
  return inspection;
}

Inspection inspect_file(const ModelSource& source, const Options& options, std::string obstacle) {
  const Importer importer = importer_for(registry(), source);
  if (!importer.survey) throw unsupported_error("{}", obstacle);
  const Survey survey = importer.survey(source, import_options(options));
  Inspection inspection{.signature = {input_ports(survey.model, options), declared_output_ports(survey.model, options),
                                      survey.model.metadata},
                        .obstacle = std::move(obstacle)};
  add_boxes(inspection, survey);
  for (const Tensor& tensor : survey.weights) add_weight(inspection, tensor);
  for (const auto& [name, type] : survey.unsupported_ports) inspection.unsupported[type].push_back(name);
  return inspection;
}

Inspection inspect_bundle(const runtime::Bundle& bundle) {
  Inspection inspection{.signature = bundle.signature};
  const runtime::Builds& builds = bundle.variants.front();
  std::vector<Target> targets;
  for (const runtime::Artifact& build : builds) {
    targets.push_back(build.target);
    inspection.targets.push_back(build.target.name);
  }
  const auto is_runnable = [](const Target& target) { return can_run(target); };
  const runtime::Artifact& build = builds[std::ranges::any_of(targets, is_runnable) ? best_runnable(targets) : 0];
  for (int64_t i = 0; i < std::ssize(build.description.steps); ++i) {
    if (!build.description.steps[i].kind.empty()) inspection.boxes.push_back({.step = i});
  }
  adopt(inspection, build);
  return inspection;
}

void update_placement(Inspection& inspection) {
  inspection.artifact->description = current_description(*inspection.artifact);
  adopt(inspection, *inspection.artifact);
}

}  // namespace ferrule::cli
