#include "bridges/offload.h"

#include "bridges/layers/forming.h"
#include "bridges/partition.h"
#include "bridges/roles.h"
#include "os/log.h"
#include "os/pages.h"

namespace ferrule::bridges {
namespace {

using Backends = std::span<const std::shared_ptr<const Assignment>>;

constexpr std::string_view strict_help = "name it in keep_native, or turn the option strict off";

/// On a GPU an engine is launched like any kernel, so one product is worth a call. A group there counts this much more.
constexpr int head_start_on_device = 2;

/// Engines may be built long after the model's file has changed, and libraries want aligned memory.
class OwnedConstants {
 public:
  Tensor operator()(const Tensor& constant) {
    if (constant.owner().get() == constant.data()) return constant;
    auto& [original, copy] = copies_[{constant.data(), constant.dtype(), constant.shape()}];
    if (copy) return copy;
    original = constant;  // Holding it keeps its address from being used again.
    copy = constant.copy();
    release_pages(constant);
    return copy;
  }

 private:
  std::map<std::tuple<const std::byte*, DType, std::vector<int64_t>>, std::pair<Tensor, Tensor>> copies_;
};

/// What lasts from one backend's turn to the next.
struct Progress {
  const OffloadOptions& options;
  const KeepNative& keep_native;
  PlacementLog placement_log;
  OwnedConstants constants;
  std::map<std::string, std::shared_ptr<Group>> groups;
  bool has_formed_layers = false;
};

/// One backend's turn: copies a program, with a call in the place of each group that the backend takes.
class Turn {
 public:
  /// It is the turn of the first of `backends`, and the others are still to come.
  Turn(const Program& program, Backends backends, Progress& progress)
      : program_(program),
        backends_(backends),
        name_(backends.front()->backend.name()),
        progress_(progress),
        graph_(program),
        copies_(program.value_count()) {}

  Program take() && {
    return graph_.finish(copy_region(program_.body()), program_.output_names(), GraphBuilder::DeadNodes::Drop);
  }

 private:
  Values copy_region(const Region& region) {
    for (const Value argument : region.arguments)
      copies_[argument.id()] = graph_.add_input(argument.name(), argument.type());
    std::vector<bool> is_accepted;
    for (const auto& node : region.nodes) is_accepted.push_back(accepts(*node));
    const int min_size = progress_.options.min_subgraph_size;
    const int head_start = backends_.front()->backend.side() == Side::Device ? head_start_on_device : 0;
    const auto [parts, too_small] = partition(region, is_accepted, min_size - head_start);
    for (const Nodes& nodes : too_small) {
      refuse(sources_of(nodes), fmt::format("its group is too small: it has {}, and min_subgraph_size is {}",
                                            size_in_model(nodes) + head_start, min_size));
    }
    for (const Part& part : parts) {
      if (part.is_group && offload(part.nodes)) continue;
      for (const Node* node : part.nodes) copy_node(*node);
    }
    return copies_of(region.results);
  }

  bool accepts(const Node& node) {
    if (node.op.as<ops::EngineCall>() != nullptr) return false;
    const std::optional<std::string> reason = refusal_of(node);
    if (reason && !is_bookkeeping(node)) refuse(node.origin, *reason);
    return !reason;
  }

  std::optional<std::string> refusal_of(const Node& node) {
    if (progress_.keep_native.holds(node)) return "it is named in keep_native";
    if (std::optional<std::string> reason = why_never_offered(node)) return reason;
    if (progress_.placement_log.is_barred(node.origin)) return "a group that has failed to build stays native";
    try {
      backends_.front()->backend.try_converting(program_, node, backends_.front()->settings);
      return std::nullopt;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Cancelled) throw;
      if (error.kind() == ErrorKind::Unsupported) return error.what();
      // Not a refusal but a fault, which would go unnoticed. It is likely to be the same for many nodes.
      if (!progress_.options.strict && !std::exchange(has_warned_, true)) {
        announce_fallback(
            fmt::format("the backend \"{}\" failed to convert {}: {}", name_, describe(program_, node), error.what()),
            false);
      }
      return fmt::format("the conversion failed: {}", error.what());
    }
  }

  /// Returns whether the nodes have been replaced.
  bool offload(const Nodes& nodes) {
    const Cut cut = cut_out(program_, nodes, std::ref(progress_.constants));
    const Subgraph& subgraph = cut.subgraph;
    const std::shared_ptr<Group> group = ready_group(subgraph, sources_of(nodes));
    if (!group) return false;

    const std::string& backend = group->assignment().backend.name();
    const Workload workload = workload_of(subgraph.program);
    ops::EngineCall call = group->call_of(fmt::format("{} group {}", backend, progress_.groups.size()));
    call.checks = workload.checks;
    call.flops = workload.flops;
    call.bytes = workload.bytes;
    progress_.groups.emplace(call.function, group);
    progress_.placement_log.take(group->sources(), backend, workload);
    graph_.set_origin(group->sources());
    record(cut.outputs, ops::call_engine(graph_, std::move(call), copies_of(cut.inputs)));
    return true;
  }

  /// Null if the nodes are to stay native, for a reason that is then on record.
  std::shared_ptr<Group> ready_group(const Subgraph& subgraph, const Origin& sources) {
    const Judge& judge = progress_.options.judge;
    std::vector<std::shared_ptr<Group>> contenders;
    for (const auto& backend : judge ? backends_ : backends_.first(1)) {
      if (backend->backend.side() != backends_.front()->backend.side()) continue;  // Their times do not compare.
      contenders.push_back(std::make_shared<Group>(backend, subgraph, sources));
    }
    Verdict verdict{contenders.front()};
    try {
      if (judge) verdict = judge(contenders);
      if (verdict.winner) verdict.winner->build_ahead();
    } catch (const Error& error) {
      record_failure(*verdict.winner, build_failure(error));
      return nullptr;
    }
    if (!verdict.winner) {
      refuse(sources, verdict.reason);
      progress_.placement_log.excuse(sources);
    }
    return verdict.winner;
  }

  void record_failure(const Group& group, const std::string& reason) {
    const std::string& backend = group.assignment().backend.name();
    announce_fallback(fmt::format("the backend \"{}\" cannot run {}: {}", backend, group.describe(), reason),
                      progress_.options.strict);
    progress_.placement_log.refuse(group.sources(), backend, reason);
    progress_.placement_log.bar(group.sources());
  }

  void copy_node(const Node& node) {
    std::vector<Region> regions;
    for (const Region& inner : node.regions) regions.push_back(graph_.build_region([&] { return copy_region(inner); }));
    graph_.set_origin(node.origin);
    record(node.outputs, graph_.add_like(node, copies_of(node.inputs), std::move(regions)));
  }

  void refuse(const Origin& origin, const std::string& reason) {
    progress_.placement_log.refuse(origin, name_, reason);
  }

  void record(const Values& originals, const Values& copies) {
    for (size_t i = 0; i < originals.size(); ++i) {
      GraphBuilder::set_name(copies[i], originals[i].name());
      copies_[originals[i].id()] = copies[i];
    }
  }

  Values copies_of(Values values) const {
    for (Value& value : values) value = copies_[value.id()];
    return values;
  }

  const Program& program_;
  Backends backends_;
  const std::string& name_;
  Progress& progress_;
  GraphBuilder graph_;
  Values copies_;
  bool has_warned_ = false;
};

Program with_layers(const Program& program, const Assignment& assignment, Progress& progress) {
  const auto is_offered = [&](const Node& node) {
    return !progress.keep_native.holds(node) && !progress.placement_log.is_barred(node.origin);
  };
  const auto refuse = [&](const Origin& origin, const std::string& reason) {
    progress.placement_log.refuse(origin, assignment.backend.name(), reason);
  };
  progress.has_formed_layers = true;
  return form_layers(program, {assignment, is_offered, progress.options.precision_of, refuse});
}

void require_no_fallback(const Program& offloaded, const Progress& progress) {
  Nodes native;
  for_each_node(offloaded.body(), [&](const Node& node) {
    if (node.op.as<ops::EngineCall>() != nullptr || is_bookkeeping(node)) return;
    if (progress.has_formed_layers && node.origin.empty()) return;  // It only fits a layer's operands to it.
    if (!progress.keep_native.holds(node) && !progress.placement_log.is_excused(node.origin)) native.push_back(&node);
  });
  if (native.empty()) return;
  const Node& first = *native.front();
  const int others = size_in_model(native) - 1;
  throw unsupported_error("{}{} would fall back to native code: {}", describe(offloaded, first),
                          others > 0 ? fmt::format(" (and {} more)", others) : "",
                          progress.placement_log.reasons(first.origin))
      .with_help(strict_help);
}

}  // namespace

void announce_fallback(const std::string& what_happened, bool strict) {
  if (strict) throw unsupported_error("{}", what_happened).with_help(strict_help);
  warn(what_happened + "\n note: it runs as native code instead");
}

Offloaded offload(const Program& program, const OffloadOptions& options) {
  Progress progress{options, options.keep_native, PlacementLog(program.info())};
  Program rest = program;
  for (Backends waiting = options.backends; !waiting.empty(); waiting = waiting.subspan(1)) {
    if (waiting.front()->backend.side() == Side::Device) rest = with_layers(rest, *waiting.front(), progress);
    rest = Turn(rest, waiting, progress).take();
  }
  if (options.strict) require_no_fallback(rest, progress);
  std::vector<Placement> placements = progress.placement_log.placements(rest);
  return {std::move(rest), std::move(progress.groups), std::move(placements)};
}

}  // namespace ferrule::bridges
