#include "schedule/entry/entry.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "base/tasks.h"
#include "loop/printer.h"
#include "loop/traverse.h"
#include "ops/control_flow.h"
#include "os/cancellation.h"
#include "schedule/fusion/access.h"
#include "schedule/memory/memory_plan.h"

namespace ferrule {
namespace {

using loop::Expr;

Expr is_within(const Expr& value, const loop::Interval& bounds) { return value >= bounds.min && value <= bounds.max; }

std::string range_text(const loop::Interval& bounds) {
  if (bounds.min == loop::Interval().min) return fmt::format("at most {}", bounds.max);
  if (bounds.max == loop::Interval().max) return fmt::format("at least {}", bounds.min);
  return fmt::format("from {} to {}", bounds.min, bounds.max);
}

/// For each value that can be written to any place, itself; for a view of one, that value.
std::unordered_map<int, Value> written_values(std::span<const Group> groups) {
  std::unordered_map<int, Value> written;
  for (const Group& group : groups) {
    const Node& root = group.root();
    if (root.op.as<ops::Loop>() != nullptr) continue;
    for (const Value output : root.outputs) {
      if (output.constant()) continue;
      const Value source = group.kind() == StageKind::View ? written[root.inputs.front().id()] : output;
      written[output.id()] = source;
    }
  }
  return written;
}

/// Threads pay only with this many kernels for each.
constexpr int64_t least_kernels_per_thread = 4;

bool needs_kernel(const Group& group) {
  const Node& root = group.root();
  if (group.kind() == StageKind::Structural || group.kind() == StageKind::View || root.output().constant())
    return false;
  return group.parts_in_place.empty() || group.parts_in_place.size() != root.inputs.size();
}

}  // namespace

std::string as_message_text(std::string text) {
  for (size_t at = text.find("{}"); at != std::string::npos; at = text.find("{}", at)) text.insert(at + 1, " ");
  return text;
}

EntryWriter::EntryWriter(const Program& program, const Target& target, const ScheduleOptions& options)
    : program_(program),
      target_(target),
      options_(options),
      placement_(program, target, options),
      storage_(program.value_count(), frame_, weights_) {}

Schedule EntryWriter::write() && {
  std::vector<Place> outputs;
  for (const Value output : program_.outputs()) {
    outputs.push_back({Place::Kind::Output, std::ssize(outputs), placement_.side_of(output)});
  }
  bind_inputs();
  announce_outputs();
  write_region(program_.body(), outputs, [&](size_t i) { storage_.move_to(outputs[i], program_.outputs()[i]); });

  loop::Module module{frame_.finish()};
  std::ranges::move(kernels_, std::back_inserter(module.functions));
  return {std::move(module),     std::move(weights_),      std::move(steps_),
          std::move(functions_), storage_.planned_bytes(), std::move(states_)};
}

void EntryWriter::bind_inputs() {
  struct InputSize {
    Dim dim;
    Expr given;
    std::string where;
  };
  std::vector<InputSize> sizes;
  std::unordered_map<Dim, size_t, loop::ExprHash, loop::ExprSame> first_seen;
  int64_t position = 0;
  int64_t argument = 0;
  for (const Value input : program_.inputs()) {
    storage_.set_address(input, frame_.input_word(position++, DType::Handle));
    if (has_gpu(target_) && can_be_on_device(input.dtype())) storage_.set_argument(input, argument);
    ++argument;
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      const Dim& dim = input.dim(axis);
      const Expr given = frame_.input_word(position++, DType::I64);
      if (dim.integer()) continue;
      if (dim.operation() == loop::Operation::Variable) {
        frame_.bind(dim, given);
        first_seen.emplace(dim, sizes.size());
      }
      sizes.push_back({dim, given, as_message_text(fmt::format("axis {} of input \"{}\"", axis, input.name()))});
    }
  }

  frame_.in_parts(sizes.size(), [&](size_t i) {
    const auto& [dim, given, where] = sizes[i];
    const auto first = first_seen.find(dim);
    if (first != first_seen.end() && first->second == i) {
      code_.check(is_within(given, dim->bounds), ErrorKind::Input,
                  where + " has size {}, but it must be " + range_text(dim->bounds), {given});
      return;
    }
    const std::string reason = first == first_seen.end() ? "" : ", as on " + sizes[first->second].where;
    const Expr expected = frame_.evaluate(dim);
    code_.check(given == expected, ErrorKind::Input,
                where + " has size {}, but it must be " + as_message_text(loop::to_string(dim)) + " = {}" + reason,
                {given, expected});
  });
}

/// The runtime lets kernels write to a caller's buffers only once it knows that every output fits. It sees fixed sizes
/// in the ports, and that of a lone output when it is made.
void EntryWriter::announce_outputs() {
  const Values& outputs = program_.outputs();
  if (outputs.size() < 2 || has_gpu(target_)) return;
  std::unordered_set<Dim, loop::ExprHash, loop::ExprSame> input_sizes;
  for (const Value input : program_.inputs()) input_sizes.insert(input.shape().begin(), input.shape().end());
  const auto is_input_size = [&](const Dim& symbol) { return input_sizes.contains(symbol); };
  frame_.in_parts(outputs.size(), [&](size_t i) {
    const Dim bytes = bytes_in(outputs[i].type());
    if (bytes.integer() || !std::ranges::all_of(loop::variables_in(bytes), is_input_size)) return;
    code_.call_service("expect_output", {static_cast<int64_t>(i), frame_.evaluate(bytes)});
  });
}

void EntryWriter::write_region(const Region& region, std::span<const Place> places,
                               FunctionRef<void(size_t)> use_results) {
  const std::vector<Group> groups = fuse(region, target_, options_);
  const std::vector<Values> ending = last_uses(region, groups);
  std::unordered_map<int, Value> written = written_values(groups);
  for (size_t i = 0; i < places.size(); ++i) {
    if (const Value source = written[region.results[i].id()]) storage_.direct(source, places[i]);
  }

  generate_ahead(groups);
  frame_.in_parts(groups.size() + region.results.size(), [&](size_t i) {
    if (i >= groups.size()) return use_results(i - groups.size());
    write_group(groups[i]);
    for (const Value value : ending[i]) storage_.release(value);
  });
  for (const Value value : ending.back()) storage_.release(value);
}

void EntryWriter::write_group(const Group& group) {
  cancellation_point();
  const Node& root = group.root();
  try {
    for (const Node* node : group.nodes) check_requirements(*node);
    if (group.kind() == StageKind::Structural) return write_structural(root);
    if (needs_kernel(group)) return call_kernel(group);
    if (group.kind() == StageKind::View && !root.output().constant())
      storage_.share(root.output(), root.inputs.front());
  } catch (const Error& error) {
    throw root.origin.empty() ? error : error.at(program_.info().describe(root.origin));
  }
}

void EntryWriter::generate_ahead(std::span<const Group> groups) {
  const int64_t worthwhile = std::ranges::count_if(groups, needs_kernel) / least_kernels_per_thread;
  const int threads = static_cast<int>(std::min<int64_t>(options_.threads, worthwhile));
  if (threads < 2) return;
  std::mutex mutex;
  KernelMemo earlier;
  for_each_task(groups.size(), threads, [&](size_t i, int /*thread*/) {
    cancellation_point();
    const Group& group = groups[i];
    std::unique_lock lock(mutex);
    if (!needs_kernel(group) || memo_.find(group) || earlier.find(group)) return;
    lock.unlock();
    try {
      Kernel kernel = generate_kernel(group, placement_.side_of(group), target_, options_);
      loop::Function function = std::exchange(kernel.function, {});
      lock.lock();
      if (can_reuse_kernels()) earlier.add(group, kernel);
      kernel.function = std::move(function);
      generated_ahead_.emplace(&group, std::move(kernel));
    } catch (const Error&) {
      // It fails again in its turn, so the first fault in the program is the one reported.
      return;
    }
  });
}

Kernel EntryWriter::kernel_for(const Group& group) {
  const auto ahead = generated_ahead_.extract(&group);
  if (std::optional<Kernel> known = memo_.find(group)) return std::move(*known);
  Kernel kernel =
      ahead ? std::move(ahead.mapped()) : generate_kernel(group, placement_.side_of(group), target_, options_);
  kernel.step.kernel = add_kernel(std::exchange(kernel.function, {}));
  if (can_reuse_kernels()) memo_.add(group, kernel);
  return kernel;
}

void EntryWriter::call_kernel(const Group& group) {
  Kernel kernel = kernel_for(group);
  const Side side = kernel.side;
  const std::string name = kernel.step.kernel;
  kernel.step.root = &group.root();
  if (has_gpu(target_) && side == Side::Host) kernel.step.kind += " on host";
  enter_step(std::move(kernel.step));

  // A concatenation gets its room when the first of its parts is written.
  const Value result = group.part ? group.part->whole : group.root().output();
  const bool has_room = (group.part || !group.parts_in_place.empty()) && storage_.is_made(result);
  if (!has_room) storage_.reserve(storage_.place(result, side), result.type());
  std::vector<Expr> arguments = {storage_.address(result, side)};
  for (const Value input : kernel.inputs) arguments.push_back(storage_.address(input, side));
  for (Weight& weight : kernel.weights) {
    arguments.push_back(frame_.weight_address(weights_.add(std::move(weight), side)));
  }
  std::vector<Place> temporaries;
  for (const TensorType& type : kernel.temporaries) {
    storage_.reserve(temporaries.emplace_back(storage_.acquire(type, side)), type);
    arguments.push_back(storage_.address(temporaries.back()));
  }
  for (const Dim& size : kernel.sizes) arguments.push_back(frame_.evaluate(size));
  code_.call(name, std::move(arguments));
  if (group.sums_rows) {
    if (temporaries.empty() || kernel.temporaries.back().rank() != group.row_sums().rank())
      throw internal_error("the kernel {} has not summed its rows", name);
    storage_.set_place(group.row_sums(), temporaries.back());
    temporaries.pop_back();
  }
  for (const Place& temporary : temporaries) storage_.release(temporary);
}

std::string EntryWriter::add_kernel(loop::Function function) {
  const auto [known, is_new] =
      kernel_names_.try_emplace(loop::to_string(function), fmt::format("kernel_{}", kernels_.size()));
  function.name = known->second;
  if (is_new) kernels_.push_back(std::move(function));
  return known->second;
}

void EntryWriter::enter_step(EntryStep step) {
  code_.call_service("enter_step", {std::ssize(steps_)});
  steps_.push_back(std::move(step));
}

void EntryWriter::check_requirements(const Node& node) {
  for (const Requirement& requirement : node.requirements) {
    if (!frame_.must_check(requirement.condition)) continue;
    check(frame_.evaluate(requirement.condition), node.origin, requirement.message, requirement.values);
  }
}

void EntryWriter::check(const Expr& condition, const Origin& origin, std::string message, std::span<const Dim> values) {
  // Only a run that fails pays for naming the node and working out the values.
  const auto fail = [&] {
    enter_step({.origin = origin});
    std::vector<Expr> numbers;
    for (const Dim& value : values) numbers.push_back(frame_.evaluate(value));
    code_.append(loop::Check{false, ErrorKind::Input, std::move(message), std::move(numbers)});
  };
  code_.when(!condition, [&] { frame_.conditionally(fail); });
}

void EntryWriter::bind(const Dim& symbol, const Expr& value, const Origin& origin) {
  const Frame::Cell cell = frame_.new_cell(DType::I64);
  frame_.store(cell, value);
  frame_.bind(symbol, cell.value());
  check(is_within(cell.value(), symbol->bounds), origin,
        "got {}, where the number must be " + range_text(symbol->bounds), {&symbol, 1});
}

Schedule schedule(const Program& program, const Target& target, const ScheduleOptions& options) {
  return EntryWriter(program, target, options).write();
}

}  // namespace ferrule
