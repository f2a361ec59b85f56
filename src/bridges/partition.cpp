// A region runs in phases that alternate: even ones are native, and each odd one is a group. Every edge leads to the
// same phase or a later one, which makes the groups convex. Each node first takes the earliest phase that it can, so a
// path through native code leads from every group to the next, which makes them maximal.
#include "bridges/partition.h"

#include <algorithm>
#include <unordered_map>

#include "loop/traverse.h"
#include "ops/control_flow.h"
#include "ops/library.h"
#include "ops/random.h"
#include "ops/script_call.h"

namespace ferrule::bridges {
namespace {

/// For each node of a region, the places of those that must run before it.
using Predecessors = std::vector<std::vector<int>>;

bool has_effects(const Node& node) {
  return node.op.as<ops::Draw>() || node.op.as<ops::LibraryCall>() || node.op.as<ops::ScriptCall>() ||
         node.op.as<ops::Fail>();
}

/// A node follows those whose values or symbols it reads, also from inside its regions. Effects keep their order.
Predecessors predecessors_in(const Region& region) {
  std::unordered_map<const Node*, int> places;
  std::unordered_map<uint64_t, int> binders;
  int last_effect = -1;
  Predecessors all(region.nodes.size());
  for (int place = 0; place < std::ssize(region.nodes); ++place) {
    const Node& node = *region.nodes[place];
    const auto follow = [&](const auto& earlier, const auto& key) {
      if (const auto found = earlier.find(key); found != earlier.end()) all[place].push_back(found->second);
    };
    const auto read_size = [&](const Dim& dim) {
      if (dim.constant()) return;
      for (const Dim& symbol : loop::variables_in(dim)) follow(binders, symbol->id);
    };
    const auto read = [&](const Node& reader) {
      for (const Value input : reader.inputs) follow(places, input.producer());
      for (const Region& inner : reader.regions) {
        for (const Value result : inner.results) follow(places, result.producer());
      }
      if (!binders.empty()) for_each_dim(reader, read_size);
      if (!has_effects(reader) || last_effect == place) return;
      if (last_effect >= 0) all[place].push_back(last_effect);
      last_effect = place;
    };
    read(node);
    for (const Region& inner : node.regions) for_each_node(inner, read);
    places.emplace(&node, place);
    for (const Dim& symbol : node.bound_symbols) binders.emplace(symbol->id, place);
  }
  return all;
}

class Phases {
 public:
  Phases(const Region& region, const std::vector<bool>& is_accepted, int min_size)
      : region_(region), is_accepted_(is_accepted), min_size_(min_size), predecessors_(predecessors_in(region)) {
    place_early();
    delay_loose_nodes();
  }

  Partition parts() const {
    const std::vector<Nodes> phases = nodes_by_phase({});
    Partition result;
    // What lies between two groups keeps the model's own order, which is the one that fuses well.
    std::vector<int> part_of(phases.size());
    result.parts.emplace_back();
    for (int phase = 0; phase < std::ssize(phases); ++phase) {
      const bool is_group = is_large_group(phase, phases[phase]);
      if (is_group) result.parts.push_back({.is_group = true});
      part_of[phase] = static_cast<int>(result.parts.size()) - 1;
      if (is_group) result.parts.emplace_back();
      if (!is_group && phase % 2 == 1 && !phases[phase].empty()) result.too_small.push_back(phases[phase]);
    }
    for (size_t i = 0; i < phase_.size(); ++i) result.parts[part_of[phase_[i]]].nodes.push_back(region_.nodes[i].get());
    return result;
  }

 private:
  bool suits(int phase, int node) const { return (phase % 2 == 1) == is_accepted_[node]; }
  bool is_large_group(int phase, const Nodes& nodes) const {
    return phase % 2 == 1 && size_in_model(nodes) >= min_size_;
  }

  void place_early() {
    for (int node = 0; node < std::ssize(predecessors_); ++node) {
      int phase = 0;
      for (const int earlier : predecessors_[node]) phase = std::max(phase, phase_[earlier]);
      phase_.push_back(suits(phase, node) ? phase : phase + 1);
      last_phase_ = std::max(last_phase_, phase_.back() + phase_.back() % 2);
    }
  }

  /// Work on weights belongs with what reads them, and a node whose group is too small may fit in a later one. So these
  /// go as late as they can, and native nodes too, to make way.
  void delay_loose_nodes() {
    const std::vector<bool> is_weight = weights();
    const std::vector<Nodes> phases = nodes_by_phase(is_weight);
    std::vector<int> latest_group(phases.size(), -1);
    for (int phase = 1; phase <= last_phase_; ++phase) {
      latest_group[phase] = is_large_group(phase, phases[phase]) ? phase : latest_group[phase - 1];
    }
    std::vector<int> limits(phase_.size(), last_phase_);
    for (int node = static_cast<int>(phase_.size()) - 1; node >= 0; --node) {
      int& phase = phase_[node];
      const int limit = suits(limits[node], node) ? limits[node] : limits[node] - 1;
      if (is_weight[node] || latest_group[phase] != phase) {
        phase = is_accepted_[node] && latest_group[limit] >= phase ? latest_group[limit] : limit;
      }
      for (const int earlier : predecessors_[node]) limits[earlier] = std::min(limits[earlier], phase);
    }
  }

  /// The nodes that depend on constants alone.
  std::vector<bool> weights() const {
    std::vector<bool> is_weight;
    for (size_t i = 0; i < predecessors_.size(); ++i) {
      const Node& node = *region_.nodes[i];
      is_weight.push_back(node.regions.empty() && predecessors_[i].size() == node.inputs.size() &&
                          std::ranges::all_of(predecessors_[i], [&](int earlier) { return bool{is_weight[earlier]}; }));
    }
    return is_weight;
  }

  std::vector<Nodes> nodes_by_phase(const std::vector<bool>& is_left_out) const {
    std::vector<Nodes> phases(last_phase_ + 1);
    for (size_t i = 0; i < phase_.size(); ++i) {
      if (is_left_out.empty() || !is_left_out[i]) phases[phase_[i]].push_back(region_.nodes[i].get());
    }
    return phases;
  }

  const Region& region_;
  const std::vector<bool>& is_accepted_;
  int min_size_;
  Predecessors predecessors_;
  std::vector<int> phase_;  ///< Of each node.
  int last_phase_ = 0;      ///< Always a native one.
};

}  // namespace

Partition partition(const Region& region, const std::vector<bool>& is_accepted, int min_size) {
  return Phases(region, is_accepted, min_size).parts();
}

Origin sources_of(const Nodes& nodes) {
  Origin sources;
  for (const Node* node : nodes) sources.insert(sources.end(), node->origin.begin(), node->origin.end());
  std::ranges::sort(sources);
  sources.erase(std::ranges::unique(sources).begin(), sources.end());
  return sources;
}

int size_in_model(const Nodes& nodes) {
  const auto unattributed = std::ranges::count_if(nodes, [](const Node* node) { return node->origin.empty(); });
  return static_cast<int>(std::ssize(sources_of(nodes)) + unattributed);
}

}  // namespace ferrule::bridges
