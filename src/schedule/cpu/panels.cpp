#include "schedule/cpu/panels.h"

#include <fmt/format.h>

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

/// Where each point of some axes lies, in row-major order of those axes.
std::vector<int64_t> offsets_along(const Tensor& tensor, const Axes& axes) {
  const std::vector<int64_t> strides = strides_of(tensor.shape());
  std::vector<int64_t> offsets{0};
  for (const int64_t axis : axes) {
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < tensor.shape()[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

template <typename Read>
Tensor pack_with(const Read& read, const Tensor& source, const Panels::Roles& roles, int64_t width) {
  const std::vector<int64_t> batches = offsets_along(source, roles.batch);
  const std::vector<int64_t> steps = offsets_along(source, roles.steps);
  const int64_t stride = strides_of(source.shape())[roles.column];
  const int64_t columns = source.shape()[roles.column] / roles.groups;
  const int64_t panels = (columns + width - 1) / width;

  const Tensor packed =
      Tensor::allocate(DType::F32, {std::ssize(batches), roles.groups * panels, std::ssize(steps), width});
  auto* out = packed.mutable_data<float>();
  for (const int64_t batch : batches) {
    for (int64_t panel = 0; panel < roles.groups * panels; ++panel) {
      const int64_t first = panel % panels * width;
      const int64_t count = std::min(width, columns - first);
      const int64_t corner = batch + (panel / panels * columns + first) * stride;
      for (const int64_t step : steps) {
        for (int64_t i = 0; i < count; ++i) out[i] = read(corner + step + i * stride);
        std::fill(out + count, out + width, 0.0F);
        out += width;
      }
    }
  }
  return packed;
}

}  // namespace

Shape sizes_of(const Shape& shape, const Axes& axes) {
  Shape sizes;
  for (const int64_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

Tensor pack_panels(const Tensor& source, const Panels::Roles& roles, int width) {
  if (source.dtype() == DType::F32)
    return pack_with([&](int64_t i) { return source.get<float>(i); }, source, roles, width);
  return pack_with([&](int64_t i) { return static_cast<float>(source.at(i).real()); }, source, roles, width);
}

Panels::Panels(KernelWriter& kernel, Value operand, Roles roles, TileShape tile)
    : kernel_(kernel),
      operand_(operand),
      roles_(std::move(roles)),
      tile_(tile),
      depth_(product(sizes_of(operand.shape(), roles_.steps))),
      columns_(loop::simplify(loop::floor_div(operand.dim(roles_.column), roles_.groups))) {
  const Tensor source = kernel.constant_behind(operand);
  if (!source) return;
  const std::string layout =
      fmt::format("panels of {}: batch {}, steps {}, column {} in {}", tile.columns(), fmt::join(roles_.batch, " "),
                  fmt::join(roles_.steps, " "), roles_.column, roles_.groups);
  packed_.pointer = kernel.weight({source, layout, [roles = roles_, width = tile.columns()](const Tensor& weights) {
                                     return pack_panels(weights, roles, width);
                                   }});
}

loop::Buffer Panels::panel(const Index& batch, const Expr& number) const {
  if (!is_constant()) return pack_now(batch, number);
  Shape extents = sizes_of(operand_.shape(), roles_.batch);
  extents.insert(extents.end(), {roles_.groups, loop::ceil_div(columns_, tile_.columns())});
  Index at = batch;
  at.push_back(number);
  return {kernel_.code.let("panel", packed_.advanced(flatten(at, extents) * depth_ * tile_.columns()).pointer)};
}

loop::Buffer Panels::pack_now(const Index& batch, const Expr& number) const {
  loop::Builder& code = kernel_.code;
  const int width = tile_.columns();
  const loop::Buffer panel = kernel_.scratch(DType::F32, depth_ * width);
  const Shape steps = sizes_of(operand_.shape(), roles_.steps);
  const Expr column = loop::index_variable("column", columns_);
  const Expr first = code.let("first_column", number * width);

  const auto pack = [&](bool is_whole) {
    code.grid(steps, [&](const Index& step) {
      Index at(operand_.rank());
      for (size_t i = 0; i < roles_.batch.size(); ++i) at[roles_.batch[i]] = batch[i];
      for (size_t i = 0; i < roles_.steps.size(); ++i) at[roles_.steps[i]] = step[i];
      at[roles_.column] = batch.back() * columns_ + column;
      const Expr element = kernel_.operand(operand_)(at);
      const auto pack_vector = [&](const Expr& offset) {
        // A vector wholly past the edge starts at the last column instead. Its sums are never stored.
        const Expr start = is_whole ? first + offset : loop::min(first + offset, columns_ - 1);
        const Lanes vector = is_whole ? Lanes{start, tile_.lanes} : Lanes::before(start, tile_.lanes, columns_);
        code.store(panel, loop::ramp(flatten(step, steps) * width + offset, 1, tile_.lanes),
                   vectorise(element, {{}, column, vector}));
      };
      if (!is_whole) return code.range("offset", 0, width, tile_.lanes, pack_vector);
      for (int64_t offset = 0; offset < width; offset += tile_.lanes) pack_vector(offset);
    });
  };
  code.when(
      loop::simplify(columns_ % width == 0) || first + width <= columns_, [&] { pack(true); }, [&] { pack(false); });
  return panel;
}

}  // namespace ferrule::cpu
