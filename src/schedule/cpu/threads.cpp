#include "schedule/cpu/threads.h"

#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// Waking another thread and moving data to its cache takes a few microseconds.
constexpr int64_t least_shared_cycles = 12'000;

}  // namespace

void spread(KernelWriter& kernel, const Shape& extents, int64_t cycles, FunctionRef<void(const Index&)> body) {
  loop::Builder& code = kernel.code;
  cycles = std::max<int64_t>(cycles, 1);
  if (kernel.is_on_one_thread || extents.empty() || product(extents)->bounds.max < least_shared_cycles / cycles) {
    return code.grid(extents, body);
  }

  // An axis of unknown size may turn out long, so it is always shared.
  auto first_serial = extents.end();
  while (first_serial - extents.begin() > 1 && first_serial[-1].integer() &&
         cycles * *first_serial[-1].integer() <= 2 * task_cycles) {
    cycles *= std::max<int64_t>(*(--first_serial)->integer(), 1);
  }
  const Shape shared(extents.begin(), first_serial);
  // A task too small to stand alone takes several points of the last shared axis.
  const int64_t points = std::max<int64_t>(task_cycles / cycles, 1);
  Shape tasks = shared;
  tasks.back() = loop::simplify(loop::ceil_div(shared.back(), points));

  kernel.is_on_one_thread = true;
  code.parallel("task", product(tasks), [&](const Expr& task) {
    Index at = unflatten(task, tasks);
    for (Expr& position : at) position = code.let("position", position);
    const auto finish = [&](const Expr& point) {
      code.grid({first_serial, extents.end()}, [&](const Index& inner) {
        Index whole = at;
        whole.back() = point;
        whole.insert(whole.end(), inner.begin(), inner.end());
        body(whole);
      });
    };
    if (points == 1) return finish(at.back());
    code.range("point", at.back() * points, loop::min((at.back() + 1) * points, shared.back()), 1, finish);
  });
  kernel.is_on_one_thread = false;
}

int64_t steps_to_expect(const Dim& extent) {
  constexpr int64_t least_if_unknown = 64;
  return std::max(loop::estimate(extent), std::min(extent->bounds.max, least_if_unknown));
}

int64_t cycles_of(const Expr& expr) {
  int64_t half_cycles = 2;
  loop::visit(expr, [&](const Expr& part) {
    const loop::Operation operation = part.operation();
    if (part.dtype() == DType::I64 || part->operands.empty()) return;  // Mostly indices, which leave the inner loop.
    const bool is_slow = operation == loop::Operation::Div || operation == loop::Operation::Sqrt;
    half_cycles += is_transcendental(operation) ? 20 : is_slow ? 8 : 1;
  });
  return half_cycles / 2;
}

}  // namespace ferrule::cpu
