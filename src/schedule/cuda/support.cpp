#include "schedule/cuda/generators.h"

#include "loop/maths/expand.h"
#include "loop/traverse.h"
#include "loop/walk.h"
#include "schedule/fusion/access.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;
using loop::Operation;

/// The arguments of a launch have 4 KB, and the sizes that the host works out for it take some.
constexpr size_t max_parameters = 480;

}  // namespace

bool needs_c_library(Operation operation, DType dtype) {
  if (!is_float(dtype) || (!is_transcendental(operation) && operation != Operation::TruncMod)) return false;
  const std::vector<Expr> stand_ins(arity_of(operation), loop::variable("x", dtype));
  const Expr expanded = loop::expand(loop::make_node(operation, dtype, stand_ins), true);
  if (!expanded.defined()) return true;
  bool found = false;
  loop::visit(expanded, [&](const Expr& part) { found = found || needs_c_library(part.operation(), part.dtype()); });
  return found;
}

std::optional<std::string> obstacle_in(const loop::Function& kernel) {
  if (kernel.parameters.size() > max_parameters) return fmt::format("it has over {} parameters", max_parameters);
  std::optional<std::string> obstacle;
  loop::for_each_node(kernel.body, [&](const Expr& node) {
    if (node.operation() == Operation::Load && !can_be_on_device(node.dtype())) obstacle = "it reads strings";
    if (needs_c_library(node.operation(), node.dtype())) {
      obstacle = fmt::format("{} of {} needs the C library", name_of(node.operation()), long_name_of(node.dtype()));
    }
  });
  return obstacle;
}

}  // namespace ferrule::cuda
