#include "schedule/cpu/panels.h"

#include "loop/simplify.h"
#include "os/pages.h"
#include "schedule/cpu/packing.h"
#include "schedule/cpu/short_sums.h"
#include "schedule/cpu/vectorise.h"
#include "schedule/cpu/words.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

/// Never empty, as a weight must have an address.
template <typename T>
Tensor tensor_of(DType dtype, const std::vector<T>& elements) {
  const Tensor tensor = Tensor::filled({std::ssize(elements) + 1}, Scalar::of_integer(dtype, 0));
  std::ranges::copy(elements, tensor.mutable_data<T>());
  return tensor;
}

}  // namespace

Shape sizes_of(const Shape& shape, const Axes& axes) {
  Shape sizes;
  for (const int64_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

void pack_panels(const Tensor& source, const Panels::Roles& roles, int width, float* to) {
  PanelLayout{roles, width}.pack(source, reinterpret_cast<std::byte*>(to));
}

Panels::Panels(KernelWriter& kernel, Value operand, Roles roles, TileShape tile, std::optional<DType> stored)
    : kernel_(kernel),
      operand_(operand),
      roles_(std::move(roles)),
      tile_(tile),
      steps_(sizes_of(operand.shape(), roles_.steps)),
      columns_(loop::simplify(loop::floor_div(operand.dim(roles_.column), roles_.groups))) {
  steps_.back() = tile.arithmetic.words_in(steps_.back());
  depth_ = product(steps_);
  const Tensor source = kernel.constant_behind(operand);
  if (!source) return;
  if (tile.arithmetic.short_steps > 0) {
    pack_for_short_sums(source);
  } else {
    const bool are_bytes = source.dtype() == DType::I8 && tile.arithmetic.right == DType::I16;
    pack_constant(source, stored.value_or(are_bytes ? DType::I8 : tile.arithmetic.right));
  }
}

void Panels::pack_constant(const Tensor& source, DType stored) {
  const Arithmetic& arithmetic = tile_.arithmetic;
  const PanelLayout layout{roles_, tile_.columns(), stored, arithmetic.packing()};
  const auto pack = [layout](const Tensor& weights, std::byte* to) { layout.pack(weights, to); };
  const DType item = arithmetic.packing() == 1 ? stored : stored == arithmetic.right ? arithmetic.word() : DType::I16;
  packed_.items = {kernel_.weight({source, layout.name(), layout.bytes_for(source), pack}), item};
}

/// The size of these depends on the weights, so they cannot wait to be packed with the rest.
void Panels::pack_for_short_sums(const Tensor& source) {
  const PanelLayout layout{roles_, tile_.columns(), DType::I8, tile_.arithmetic.packing()};
  const Tensor panels = Tensor::allocate(DType::I8, {layout.bytes_for(source)});
  layout.pack(source, panels.mutable_data());
  release_pages(source);

  const int64_t row_bytes = layout.width * layout.packing;
  const int64_t together = tile_.arithmetic.short_steps;
  const int64_t spacing = *steps_.back().integer();
  const int64_t depth = *depth_.integer();
  ExtraSteps extra;
  std::vector<int32_t> starts{0};
  for (int64_t row = 0; row < panels.size() / row_bytes; row += together) {
    const std::span rows(panels.mutable_data<int8_t>() + row * row_bytes, together * row_bytes);
    move_out_large_weights(rows, row_bytes, static_cast<int32_t>(row % depth), extra);
    if ((row + together) % spacing == 0) starts.push_back(static_cast<int32_t>(extra.steps.size()));
  }

  const auto words = [&](const Tensor& tensor) { return loop::Buffer{kernel_.weight({tensor}), DType::I32}; };
  packed_.items = words(panels);
  if (extra.steps.empty()) return;
  packed_.extra = {words(tensor_of(DType::I8, extra.rows)), words(tensor_of(DType::I32, extra.steps)),
                   words(tensor_of(DType::I32, starts)), spacing};
}

Panel Panels::panel(const Index& batch, const Expr& number) const {
  if (!is_constant()) {
    const loop::Buffer room = kernel_.scratch(tile_.arithmetic.word(), depth_ * tile_.columns());
    pack(batch, number, room);
    return room;
  }
  Shape extents = sizes_of(operand_.shape(), roles_.batch);
  extents.insert(extents.end(), {roles_.groups, loop::ceil_div(columns_, tile_.columns())});
  Index at = batch;
  at.push_back(number);
  const Expr position = flatten(at, extents);
  Panel panel = packed_;
  panel.items.pointer = kernel_.code.let("panel", panel.items.advanced(position * depth_ * tile_.columns()).pointer);
  if (Panel::Extra& extra = panel.extra; extra.starts.pointer.defined()) {
    extra.starts = extra.starts.advanced(position * loop::floor_div(depth_, extra.spacing));
  }
  return panel;
}

Dim Panels::padded_columns() const {
  return loop::simplify(loop::ceil_div(columns_, tile_.columns()) * tile_.columns());
}

loop::Buffer Panels::all_panels(const Index& batch, const loop::Buffer& room) const {
  if (is_constant()) return panel(batch, int64_t{0}).items;
  kernel_.code.repeat("panel_number", loop::ceil_div(columns_, tile_.columns()), [&](const Expr& number) {
    pack(batch, number, {kernel_.code.let("panel", room.advanced(number * depth_ * tile_.columns()).pointer)});
  });
  return room;
}

void Panels::pack(const Index& batch, const Expr& number, const loop::Buffer& panel) const {
  loop::Builder& code = kernel_.code;
  const int width = tile_.columns();

  const Operand words = as_words(narrowed(kernel_.operand(operand_), tile_.arithmetic.right), roles_.steps.back());
  const Expr column = loop::index_variable("column", columns_);
  const Expr first = code.let("first_column", number * width);

  const auto copy = [&](bool is_whole) {
    code.grid(steps_, [&](const Index& step) {
      Index at(operand_.rank());
      for (size_t i = 0; i < roles_.batch.size(); ++i) at[roles_.batch[i]] = batch[i];
      for (size_t i = 0; i < roles_.steps.size(); ++i) at[roles_.steps[i]] = step[i];
      at[roles_.column] = batch.back() * columns_ + column;
      const Expr element = words(at);
      const auto pack_vector = [&](const Expr& offset) {
        // A vector wholly past the edge starts at the last column instead. Its sums are never stored.
        const Expr start = is_whole ? first + offset : loop::min(first + offset, columns_ - 1);
        const Lanes vector = is_whole ? Lanes{start, tile_.lanes} : Lanes::before(start, tile_.lanes, columns_);
        code.store(panel, loop::ramp(flatten(step, steps_) * width + offset, 1, tile_.lanes),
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
