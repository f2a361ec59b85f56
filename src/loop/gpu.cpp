#include "loop/gpu.h"

#include <algorithm>
#include <bit>

#include "loop/arithmetic.h"
#include "loop/simplify.h"
#include "loop/walk.h"

namespace ferrule::loop {
namespace {

constexpr auto binding_names = std::to_array<std::string_view>(
    {"blockIdx.x", "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"});
constexpr auto first_binding = static_cast<int>(LoopKind::BlockX);

}  // namespace

std::string_view name_of(LoopKind bound) { return binding_names.at(static_cast<int>(bound) - first_binding); }

std::optional<LoopKind> binding_named(std::string_view name) {
  const auto* found = std::ranges::find(binding_names, name);
  if (found == binding_names.end()) return std::nullopt;
  return static_cast<LoopKind>(first_binding + (found - binding_names.begin()));
}

std::array<int64_t, 3> block_size_of(const Block& body) {
  std::array<int64_t, 3> size = {1, 1, 1};
  for_each_statement(body, [&](const Stmt& stmt) {
    const auto* loop = std::get_if<For>(&stmt);
    if (loop == nullptr || !is_over_threads(loop->kind)) return;
    const std::optional<int64_t> extent = loop->end.integer();
    if (!extent) throw internal_error("the extent of {} is not a constant", name_of(loop->kind));
    size[axis_of(loop->kind)] = std::max(size[axis_of(loop->kind)], *extent);
  });
  return size;
}

bool is_launch(const Stmt& stmt) {
  const auto* loop = std::get_if<For>(&stmt);
  return loop != nullptr && is_over_blocks(loop->kind);
}

bool has_launch(const Block& body) {
  return has_statement(body, [](const Stmt& stmt) { return is_launch(stmt); });
}

int64_t alignment_of(DType dtype, const Expr& index) {
  const int64_t lanes = index.lanes();
  const bool is_aligned = index.operation() == Operation::Ramp && index.operand(1).is(1) &&
                          std::has_single_bit<uint64_t>(lanes) && simplify(index.operand(0) % lanes).is(0);
  return is_aligned ? std::min(lanes * bytes_of(dtype), widest_gpu_access) : bytes_of(dtype);
}

}  // namespace ferrule::loop
