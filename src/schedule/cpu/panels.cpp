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

int64_t packed_bytes(const Tensor& source, const Panels::Roles& roles, int64_t width) {
  if (source.size() == 0) return 0;
  const int64_t columns = source.shape()[roles.column] / roles.groups;
  return source.size() / columns * ((columns + width - 1) / width * width) * bytes_of(DType::F32);
}

template <typename Read>
void pack_with(const Read& read, const Tensor& source, const Panels::Roles& roles, int64_t width, float* to) {
  const std::vector<int64_t> steps = offsets_along(source, roles.steps);
  const int64_t depth = std::ssize(steps);
  const int64_t stride = strides_of(source.shape())[roles.column];
  const int64_t columns = source.shape()[roles.column] / roles.groups;
  const int64_t panels = (columns + width - 1) / width;
  // The source is read as a few long runs: a panel's columns or, where those lie side by side, some of the steps.
  const int64_t band = stride == 1 ? 16 : depth;

  for (const int64_t batch : offsets_along(source, roles.batch)) {
    for (int64_t start = 0; start < depth; start += band) {
      for (int64_t panel = 0; panel < roles.groups * panels; ++panel) {
        const int64_t first = panel % panels * width;
        const int64_t count = std::min(width, columns - first);
        const int64_t corner = batch + (panel / panels * columns + first) * stride;
        for (int64_t step = start; step < std::min(start + band, depth); ++step) {
          float* out = to + (panel * depth + step) * width;
          read(corner + steps[step], stride, count, out);
          std::fill(out + count, out + width, 0.0F);
        }
      }
    }
    to += roles.groups * panels * depth * width;
  }
}

}  // namespace

Shape sizes_of(const Shape& shape, const Axes& axes) {
  Shape sizes;
  for (const int64_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

void pack_panels(const Tensor& source, const Panels::Roles& roles, int width, float* to) {
  const auto copy = [&](int64_t first, int64_t stride, int64_t count, float* out) {
    if (stride == 1) {
      std::memcpy(out, source.data() + first * sizeof(float), count * sizeof(float));
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = source.get<float>(first + i * stride);
    }
  };
  const auto convert = [&](int64_t first, int64_t stride, int64_t count, float* out) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(source.at(first + i * stride).real());
  };
  if (source.dtype() == DType::F32) return pack_with(copy, source, roles, width, to);
  pack_with(convert, source, roles, width, to);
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
  const auto pack = [roles = roles_, width = tile.columns()](const Tensor& weights, std::byte* to) {
    pack_panels(weights, roles, width, reinterpret_cast<float*>(to));
  };
  packed_.pointer = kernel.weight({source, layout, packed_bytes(source, roles_, tile.columns()), pack});
}

loop::Buffer Panels::panel(const Index& batch, const Expr& number) const {
  if (!is_constant()) {
    const loop::Buffer room = kernel_.scratch(DType::F32, depth_ * tile_.columns());
    pack(batch, number, room);
    return room;
  }
  Shape extents = sizes_of(operand_.shape(), roles_.batch);
  extents.insert(extents.end(), {roles_.groups, loop::ceil_div(columns_, tile_.columns())});
  Index at = batch;
  at.push_back(number);
  return {kernel_.code.let("panel", packed_.advanced(flatten(at, extents) * depth_ * tile_.columns()).pointer)};
}

Dim Panels::padded_columns() const {
  return loop::simplify(loop::ceil_div(columns_, tile_.columns()) * tile_.columns());
}

loop::Buffer Panels::all_panels(const Index& batch, const loop::Buffer& room) const {
  if (is_constant()) return panel(batch, int64_t{0});
  kernel_.code.repeat("panel_number", loop::ceil_div(columns_, tile_.columns()), [&](const Expr& number) {
    pack(batch, number, {kernel_.code.let("panel", room.advanced(number * depth_ * tile_.columns()).pointer)});
  });
  return room;
}

void Panels::pack(const Index& batch, const Expr& number, const loop::Buffer& panel) const {
  loop::Builder& code = kernel_.code;
  const int width = tile_.columns();

  const Shape steps = sizes_of(operand_.shape(), roles_.steps);
  const Expr column = loop::index_variable("column", columns_);
  const Expr first = code.let("first_column", number * width);

  const auto copy = [&](bool is_whole) {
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
      loop::simplify(columns_ % width == 0) || first + width <= columns_, [&] { copy(true); }, [&] { copy(false); });
}

}  // namespace ferrule::cpu
