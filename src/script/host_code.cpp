// The code around a script's launches, when its buffers are on a GPU.

#include <algorithm>
#include <set>
#include <utility>

#include "loop/gpu.h"
#include "loop/walk.h"
#include "script/launch.h"

namespace ferrule::script {

using namespace loop;

namespace {

Block without_bodies(Stmt stmt) {
  for (Block* body : bodies_of(stmt)) body->clear();
  return {std::move(stmt)};
}

/// The variables that the statements give values to.
std::vector<uint64_t> targets_of(const Block& block) {
  std::vector<uint64_t> ids;
  for_each_statement(block, [&](const Stmt& stmt) {
    if (const auto* let = std::get_if<Let>(&stmt)) ids.push_back(let->variable->id);
    if (const auto* assign = std::get_if<Assign>(&stmt)) ids.push_back(assign->variable->id);
  });
  return ids;
}

class HostCode {
 public:
  HostCode(const std::map<uint64_t, Position>& positions, Position function)
      : positions_(positions), function_(function) {}

  void rewrite(Block& body) {
    // A later statement can show that a variable belongs on the device, and so its definition too.
    size_t known = 0;
    do {
      known = on_device_.size();
      find_device_variables(body);
    } while (on_device_.size() > known);
    wrap(body);
  }

 private:
  bool is_device_work(const Block& block) const {
    const auto is_on_device = [&](uint64_t id) { return on_device_.contains(id); };
    return std::ranges::any_of(targets_of(block), is_on_device) ||
           std::ranges::any_of(free_variables(block), [&](const Expr& used) {
             return used.dtype() == DType::Handle || is_on_device(used->id);
           });
  }

  void find_device_variables(Block& block) {
    for (Stmt& stmt : block) {
      const Block alone = {stmt};
      if (is_launch(stmt)) continue;
      if (has_launch(alone)) {
        for (Block* body : bodies_of(stmt)) find_device_variables(*body);
      } else if (is_device_work(alone)) {
        for (const uint64_t id : targets_of(alone)) on_device_.insert(id);
      }
    }
  }

  /// That of the first launch in the block.
  Position position_of(const Block& block) const {
    std::vector<Position> found;
    for_each_statement(block, [&](const Stmt& stmt) {
      const auto launch = is_launch(stmt) ? positions_.find(std::get<For>(stmt).variable->id) : positions_.end();
      if (launch != positions_.end()) found.push_back(launch->second);
    });
    return found.empty() ? function_ : found.front();
  }

  void check_gets_values_from_host(const Block& launch) const {
    for (const Expr& used : free_variables(launch)) {
      if (!on_device_.contains(used->id)) continue;
      throw error_at(
          position_of(launch),
          unsupported_error("{} comes from a buffer, so it cannot be passed into or across a launch", used->name)
              .with_help("read the buffer where the value is used"));
    }
  }

  void wrap(Block& block) const {
    Builder code;
    Block work;
    const auto launch_work = [&] {
      if (work.empty()) return;
      check_gets_values_from_host(work);
      code.append(For{variable("block"), int64_t{0}, int64_t{1}, 1, LoopKind::BlockX, std::exchange(work, {})});
    };
    for (Stmt& stmt : block) {
      const Block alone = {stmt};
      if (!has_launch(alone) && is_device_work(alone)) {
        work.push_back(std::move(stmt));
        continue;
      }
      // These go ahead of the work, which then takes one launch.
      if (!std::holds_alternative<Let>(stmt) && !std::holds_alternative<Check>(stmt)) launch_work();
      if (is_device_work(without_bodies(stmt))) {
        throw error_at(position_of(alone), unsupported_error("the host starts this launch, so a buffer's elements "
                                                             "cannot decide its size or whether it runs"));
      }
      if (is_launch(stmt)) {
        check_gets_values_from_host(alone);
      } else {
        for (Block* body : bodies_of(stmt)) wrap(*body);
      }
      code.append(std::move(stmt));
    }
    launch_work();
    block = code.finish();
  }

  const std::map<uint64_t, Position>& positions_;
  const Position function_;
  std::set<uint64_t> on_device_;
};

}  // namespace

void keep_host_off_buffers(Block& body, const std::map<uint64_t, Position>& positions, Position function) {
  HostCode(positions, function).rewrite(body);
}

}  // namespace ferrule::script
