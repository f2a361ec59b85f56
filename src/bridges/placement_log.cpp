#include "bridges/placement_log.h"

#include <algorithm>

#include "bridges/roles.h"
#include "bridges/subgraph.h"
#include "ops/engine_call.h"

namespace ferrule::bridges {
namespace {

/// What a source has left in the program besides engines.
struct Remainder {
  std::vector<const Node*> work;
  const Node* bookkeeping = nullptr;
};

std::vector<Remainder> remainders_in(const Program& program) {
  std::vector<Remainder> remainders(program.info().sources.size());
  for_each_node(program.body(), [&](const Node& node) {
    if (node.op.as<ops::EngineCall>() != nullptr || is_constant(node)) return;
    for (const int source : node.origin) {
      Remainder& remainder = remainders[source];
      if (!is_bookkeeping(node)) {
        remainder.work.push_back(&node);
      } else if (remainder.bookkeeping == nullptr || !node.regions.empty()) {
        remainder.bookkeeping = &node;
      }
    }
  });
  return remainders;
}

int64_t flops_of(const Program& program, const std::vector<const Node*>& nodes) {
  int64_t most = 0;
  for (const Node* node : nodes) {
    if (node->op.form() == OpForm::Structural) continue;
    most = std::max(most, workload_of(cut_out(program, {&node, 1}).subgraph.program).flops);
  }
  return most;
}

}  // namespace

void PlacementLog::refuse(const Origin& origin, const std::string& backend, const std::string& reason) {
  for (const int source : origin) {
    auto& refusals = entries_[source].refusals;
    if (refusals.empty() || refusals.back().first != backend) refusals.emplace_back(backend, reason);
  }
}

void PlacementLog::take(const Origin& origin, const std::string& backend, const Workload& workload) {
  for (const int source : origin) {
    const auto flops = workload.flops_by_source.find(source);
    int64_t& most = entries_[source].flops_by_backend[backend];
    if (flops != workload.flops_by_source.end()) most = std::max(most, flops->second);
  }
}

void PlacementLog::bar(const Origin& origin) {
  for (const int source : origin) entries_[source].is_barred = true;
}

bool PlacementLog::is_barred(const Origin& origin) const {
  return std::ranges::any_of(origin, [&](int source) { return entries_[source].is_barred; });
}

void PlacementLog::excuse(const Origin& origin) {
  for (const int source : origin) entries_[source].is_excused = true;
}

bool PlacementLog::is_excused(const Origin& origin) const {
  return std::ranges::any_of(origin, [&](int source) { return entries_[source].is_excused; });
}

std::string PlacementLog::reasons(const Origin& origin) const {
  std::string text;
  if (origin.empty()) return "no backend took it";
  for (const auto& [backend, reason] : entries_[origin.front()].refusals) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", backend, reason);
  }
  return text.empty() ? "no backend is installed" : text;
}

std::vector<Placement> PlacementLog::placements(const Program& offloaded) const {
  const std::vector<Remainder> remainders = remainders_in(offloaded);
  std::vector<Placement> placements(entries_.size());
  for (int source = 0; source < std::ssize(entries_); ++source) {
    const auto& [work, bookkeeping] = remainders[source];
    const auto& taken = entries_[source].flops_by_backend;
    const auto main = std::ranges::max_element(taken, {}, [](const auto& share) { return share.second; });
    auto& [backend, reason] = placements[source];
    // One node of the file may have become several. It is said to run where the heaviest of them does.
    if (main != taken.end() && (work.empty() || main->second > flops_of(offloaded, work))) {
      backend = main->first;
      if (!work.empty()) reason = "a part of it is native: " + reasons({source});
    } else if (!work.empty()) {
      reason = reasons({source});
    } else if (bookkeeping != nullptr) {
      reason = why_never_offered(*bookkeeping).value_or("it only checks sizes");
    } else {
      reason = "it has no work of its own: it is constant, unused or merged into other nodes";
    }
  }
  return placements;
}

}  // namespace ferrule::bridges
