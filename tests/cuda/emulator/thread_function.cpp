#include "thread_function.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "loop/builder.h"
#include "loop/gpu.h"
#include "loop/walk.h"
#include "memory.h"
#include "runtime/abi.h"

namespace ferrule::emulator {
namespace {

using namespace loop;

/// The shared ones first.
std::vector<Allocate> allocations_in(const Function& kernel) {
  std::vector<Allocate> all;
  for (const bool is_shared : {true, false}) {
    for_each_statement(kernel.body, [&](const Stmt& stmt) {
      const auto* allocate = std::get_if<Allocate>(&stmt);
      if (allocate != nullptr && allocate->is_shared == is_shared) all.push_back(*allocate);
    });
  }
  return all;
}

Expr word(const Expr& value) { return cast(DType::I64, value); }

Expr lane_of(const Expr& value, int lane) { return value.type().is_vector() ? shuffle({value}, {lane}) : value; }

/// What goes with each pointer: the number of its buffer, and how many bytes of that lie before and after it.
using Reach = std::array<Expr, 3>;

class Rewriter {
 public:
  Rewriter(const Function& kernel, Scrutiny scrutiny)
      : kernel_(kernel), is_thorough_(scrutiny == Scrutiny::Thorough), allocations_(allocations_in(kernel)) {}

  Function rewrite() {
    for (int64_t i = 0; i < std::ssize(kernel_.parameters); ++i) {
      const Expr& parameter = kernel_.parameters[i];
      code_.append(Let{parameter, cast(parameter.dtype(), window_word(i, 0))});
      if (parameter.dtype() == DType::Handle) define(parameter, {word(i), window_word(i, 1), window_word(i, 2)});
    }
    write(kernel_.body);
    return {"thread", {launch_.pointer, position_.pointer}, code_.finish()};
  }

 private:
  Expr window_word(int64_t buffer, int64_t part) const { return launch_[words_before_windows + 3 * buffer + part]; }

  Expr call(Callout callout, std::vector<Expr> arguments) {
    return code_.call_service(std::string(abi::service_names[static_cast<size_t>(callout)]), std::move(arguments));
  }

  void write(const Block& block) {
    for (const Stmt& stmt : block) stmt.visit([this](const auto& kind) { write(kind); });
  }

  Block rewritten(const Block& block) {
    return code_.capture([&] { write(block); });
  }

  void write(const Let& let) {
    check_loads({let.value});
    if (let.variable.dtype() == DType::Handle) define(let.variable, reach_of(let.value));
    code_.append(let);
  }

  void write(const Assign& assign) {
    check_loads({assign.value});
    if (assign.variable.dtype() == DType::Handle) {
      Reach reach = reach_of(assign.value);
      for (Expr& part : reach) part = code_.let("reach", part);
      for (size_t i = 0; i < reach.size(); ++i) code_.assign(reaches_.at(assign.variable.get())[i], reach[i]);
    }
    code_.append(assign);
  }

  void write(const Store& store) {
    check_loads({store.pointer, store.index, store.value, store.mask});
    check_access(store.pointer, store.index, store.mask, store.value.dtype(), true);
    code_.append(store);
  }

  void write(const Allocate& allocate) {
    const auto found = std::ranges::find(allocations_, allocate.pointer.get(),
                                         [](const Allocate& other) { return other.pointer.get(); });
    const int64_t buffer = std::ssize(kernel_.parameters) + (found - allocations_.begin());
    define(allocate.pointer, {word(buffer), word(0), word(allocate.bytes)});
    if (allocate.is_shared) return code_.append(Let{allocate.pointer, cast(DType::Handle, window_word(buffer, 0))});
    code_.append(allocate);
    if (!is_thorough_) return;
    code_.repeat("byte", allocate.bytes, [&](const Expr& i) { code_.store({allocate.pointer, DType::U8}, i, poison); });
  }

  static void write(const Prefetch& /*prefetch*/) {}

  void write(const For& loop) {
    check_loads({loop.begin, loop.end});
    if (loop.kind == LoopKind::Parallel) throw internal_error("a device function has a parallel loop");
    if (!is_bound(loop.kind)) {
      return code_.append(For{loop.variable, loop.begin, loop.end, loop.step, loop.kind, rewritten(loop.body)});
    }
    const int64_t axis = axis_of(loop.kind);
    if (is_over_blocks(loop.kind)) code_.check(launch_[3 + axis] == loop.end, wrong_grid, "", {axis, loop.end});
    const Expr position = (is_over_blocks(loop.kind) ? launch_ : position_)[axis];
    code_.when(position < loop.end, [&] {
      code_.append(Let{loop.variable, position});
      write(loop.body);
    });
  }

  void write(const While& loop) {
    check_loads({loop.condition});
    code_.repeat_while(loop.condition, [&] {
      write(loop.body);
      check_loads({loop.condition});
    });
  }

  void write(const If& branch) {
    check_loads({branch.condition});
    code_.append(If{branch.condition, rewritten(branch.then_body), rewritten(branch.else_body)});
  }

  void write(const Check& check) {
    check_loads({check.condition});
    code_.append(check);
  }

  static void write(const Call& call) { throw internal_error("a device function calls {}", call.function); }
  static void write(const CallService& call) { throw internal_error("a device function calls {}", call.service); }

  void write(const Barrier& /*barrier*/) { call(Callout::Barrier, {++barriers_}); }

  void write(const WarpShuffle& shuffle) {
    check_loads({shuffle.value, shuffle.lane});
    const Expr result = call(Callout::Shuffle, {++shuffles_, word(shuffle.value), word(shuffle.lane)});
    code_.append(Let{shuffle.result, cast(DType::U32, result)});
  }

  void write(const WarpProduct& product) {
    const std::vector<Expr> operands = product.operands();
    const Buffer numbers = code_.stack_buffer("operands", DType::F32, std::ssize(operands));
    for (int64_t i = 0; i < std::ssize(operands); ++i) {
      check_loads({operands[i]});
      code_.store(numbers, i, operands[i]);
    }
    call(Callout::Product, {++shuffles_, numbers.pointer, product.steps, product.rows(), product.columns()});
    int64_t place = std::ssize(operands) - std::ssize(product.sums);
    for (const Expr& sum : product.sums) code_.assign(sum, numbers[place++]);
  }

  void define(const Expr& pointer, Reach reach) {
    for (Expr& part : reach) part = pointer->is_mutable ? code_.local("reach", part) : code_.let("reach", part);
    reaches_[pointer.get()] = reach;
  }

  /// A pointer that comes from memory or from a number reaches nothing.
  Reach reach_of(const Expr& pointer) const {
    if (const auto known = reaches_.find(pointer.get()); known != reaches_.end()) return known->second;
    if (pointer.operation() == Operation::Offset) {
      const auto [buffer, before, after] = reach_of(pointer.operand(0));
      return {buffer, before + word(pointer.operand(1)), after - word(pointer.operand(1))};
    }
    if (pointer.operation() != Operation::Select && pointer.operation() != Operation::IfThenElse) {
      return {word(-1), word(0), word(0)};
    }
    Reach reach = reach_of(pointer.operand(1));
    const Reach otherwise = reach_of(pointer.operand(2));
    for (size_t i = 0; i < reach.size(); ++i) reach[i] = if_then_else(pointer.operand(0), reach[i], otherwise[i]);
    return reach;
  }

  using Seen = std::unordered_set<const ExprNode*>;

  void check_loads(std::initializer_list<Expr> values) {
    Seen seen;
    for (const Expr& value : values) check_loads(value, seen);
  }

  /// Operands first, so that the loads in an index have been checked when it is computed.
  void check_loads(const Expr& value, Seen& seen) {
    if (!value.defined() || value->operands.empty() || !seen.insert(value.get()).second) return;
    if (value.operation() == Operation::IfThenElse) {
      check_loads(value.operand(0), seen);
      const auto checks_of = [&](const Expr& side) {
        Seen also_seen = seen;
        return code_.capture([&] { check_loads(side, also_seen); });
      };
      If branch{value.operand(0), checks_of(value.operand(1)), checks_of(value.operand(2))};
      if (!branch.then_body.empty() || !branch.else_body.empty()) code_.append(std::move(branch));
      return;
    }
    for (const Expr& operand : value->operands) check_loads(operand, seen);
    if (value.operation() != Operation::Load) return;
    const Expr mask = value->operands.size() > 2 ? value.operand(2) : Expr();
    check_access(value.operand(0), value.operand(1), mask, value.dtype(), false);
  }

  void check_access(const Expr& pointer, const Expr& index, const Expr& mask, DType dtype, bool is_write) {
    if (!is_thorough_ && reach_of(pointer)[0].integer() >= std::ssize(kernel_.parameters)) return;
    const bool has_one_mask = !mask.defined() || mask.lanes() == 1 || mask.operation() == Operation::Splat;
    const bool is_one_run = has_one_mask && index.operation() == Operation::Ramp && index.operand(1).is(1);
    for (int lane = 0; lane < (is_one_run ? 1 : index.lanes()); ++lane) {
      code_.when(mask.defined() ? lane_of(mask, lane) : Expr(true),
                 [&] { check_run(pointer, is_one_run ? index : lane_of(index, lane), dtype, is_write); });
    }
  }

  void check_run(const Expr& pointer, const Expr& index, DType dtype, bool is_write) {
    const int64_t count = index.lanes();
    const auto [buffer, before, after] = reach_of(pointer);
    const int64_t size = bytes_of(dtype);
    const Expr byte = code_.let("byte", word(lane_of(index, 0)) * size);
    code_.check(byte >= -before && byte <= after - count * size, stray_access, "",
                {buffer, before + byte, count * size, is_write});
    if (!is_thorough_) return;
    call(Callout::Access, {buffer, word(pointer) + byte, size, count, word(is_write), alignment_of(dtype, index)});
  }

  const Function& kernel_;
  const bool is_thorough_;
  const std::vector<Allocate> allocations_;
  const Buffer launch_{variable("launch", DType::Handle), DType::I64};
  const Buffer position_{variable("position", DType::Handle), DType::I64};
  Builder code_;
  std::map<const ExprNode*, Reach> reaches_;
  int64_t barriers_ = 0;
  int64_t shuffles_ = 0;
};

}  // namespace

std::vector<NamedBuffer> buffers_of(const Function& kernel) {
  std::vector<NamedBuffer> buffers;
  for (const Expr& parameter : kernel.parameters) buffers.push_back({parameter->name});
  for (const Allocate& allocate : allocations_in(kernel)) {
    buffers.push_back({allocate.pointer->name, allocate.bytes, allocate.is_shared});
  }
  return buffers;
}

Function function_of_one_thread(const Function& kernel, Scrutiny scrutiny) {
  return Rewriter(kernel, scrutiny).rewrite();
}

}  // namespace ferrule::emulator
