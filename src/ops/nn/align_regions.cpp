#include "ops/nn/align_regions.h"

#include <array>

#include "graph/define_op.h"
#include "graph/procedure_writer.h"

namespace ferrule::ops {
namespace {

using loop::Expr;

struct AxisTap {
  Expr index;
  Expr weight;
};

/// The two pixels around a sample. One that is over a pixel outside the image has no weight.
std::array<AxisTap, 2> pixels_around(loop::Builder& code, const AlignRegions::Samples& samples, const Expr& ordinal) {
  const DType dtype = samples.origin.dtype();
  const Expr position =
      code.let("position", samples.origin + (loop::cast(dtype, ordinal) + 0.5) * samples.length / samples.count);
  const Expr size = loop::cast(dtype, samples.pixels);
  const Expr share = code.let("share", loop::select(position >= -1 && position <= size, samples.share, 0));
  // These comparisons also turn NaN into 0.
  const Expr inside =
      code.let("inside", loop::select(position > 0, loop::select(position < size - 1, position, size - 1), 0));
  const Expr below = code.let("below", loop::apply(loop::Operation::Floor, {inside}));
  const Expr index = code.let("index", loop::clamp(loop::cast(DType::I64, below), 0, samples.pixels - 1));
  return {AxisTap{index, code.let("weight", (1 - (inside - below)) * share)},
          AxisTap{code.let("index", loop::min(index + 1, samples.pixels - 1)),
                  code.let("weight", (inside - below) * share)}};
}

}  // namespace

TensorType AlignRegions::infer(Inference& inference, const TensorType& x, const TensorType& boxes,
                               const TensorType& image) const {
  using enum loop::Operation;
  if (combine != Add && combine != Max) throw model_error("it cannot combine by {}", name_of(combine));
  if (rows < 1 || columns < 1) throw model_error("there cannot be {} by {} bins", rows, columns);
  if (x.dtype != DType::F64) inference.require_dtype(x, DType::F32, "the input");
  if (boxes.dtype != DType::F64) inference.require_dtype(boxes, DType::F32, "the boxes");
  inference.require_dtype(image, DType::I64, "the image indices");
  inference.require_rank(x, 4, "the input");
  inference.require_rank(boxes, 2, "the boxes");
  inference.require_rank(image, 1, "the image indices");
  inference.require_equal(boxes.dim(1), 4, "the coordinates of a box");
  inference.require_equal(boxes.dim(0), image.dim(0), "the number of boxes");
  inference.require((x.dim(0) > 0 && x.dim(1) > 0 && x.dim(2) > 0) || boxes.dim(0) == 0,
                    "an empty image has no regions");
  return {x.dtype, {boxes.dim(0), rows, columns, x.dim(3)}};
}

AlignRegions::Samples AlignRegions::samples_of(loop::Builder& code, const Operand& x, const Operand& boxes,
                                               const Expr& region, int axis, const Expr& bin) const {
  const auto real = [&](const Expr& number) { return loop::cast(boxes.dtype, number); };
  const Expr low = boxes({region, int64_t{1} - axis});
  const Expr high = boxes({region, int64_t{3} - axis});
  const Expr start = code.let("start", half_pixel ? low - 0.5 : low);
  const Expr whole = half_pixel ? (high - 0.5) - start : loop::max(high - start, 1);

  Samples result{.pixels = x.dim(1 + axis)};
  result.length = code.let("length", whole / real(axis == 0 ? rows : columns));
  result.origin = code.let("origin", start + real(bin) * result.length);
  result.count = code.let("count", samples > 0 ? real(samples) : loop::apply(loop::Operation::Ceil, {result.length}));
  const Expr share = combine == loop::Operation::Add ? 1 / result.count : real(int64_t{1});
  result.share = code.let("share", loop::select(result.count > 0, share, 0));
  if (samples > 0) {
    result.begin = int64_t{0};
    result.end = samples;
    return result;
  }

  // Samples are over half a pixel apart, so few can lie in the image, however large the box. The range keeps one that
  // lies outside on each side that has any, because a maximum counts those as 0.
  const auto whole_number = [](const Expr& number) {
    return loop::clamp(loop::cast(DType::I64, number), 0, loop::max_size);
  };
  const Expr count = code.let("count", loop::max(whole_number(result.count), 1));
  const Expr entering = (-1 - result.origin) * result.count / result.length;
  result.begin = code.let("begin", loop::min(whole_number(entering - 2), count - 1));
  const Expr leaving = (real(result.pixels) - result.origin) * result.count / result.length;
  const Expr end = loop::clamp(whole_number(leaving + 3), result.begin + 1, result.begin + 2 * result.pixels + 8);
  result.end = code.let("end", loop::min(count, end));
  return result;
}

void AlignRegions::for_each_sample(loop::Builder& code, const Operand& x, const Expr& image, const Samples& down,
                                   const Samples& across, FunctionRef<void(std::span<const Tap>)> body) {
  const Expr held_image = code.let("image", loop::clamp(image, 0, x.dim(0) - 1));
  code.range("down", down.begin, down.end, 1, [&](const Expr& i) {
    const std::array<AxisTap, 2> in_rows = pixels_around(code, down, i);
    code.range("across", across.begin, across.end, 1, [&](const Expr& j) {
      const std::array<AxisTap, 2> in_columns = pixels_around(code, across, j);
      std::vector<Tap> taps;
      for (const AxisTap& row : in_rows) {
        for (const AxisTap& column : in_columns) {
          const Expr weight = code.let("weight", loop::cast(x.dtype, row.weight * column.weight));
          taps.push_back({{held_image, row.index, column.index}, weight});
        }
      }
      body(taps);
    });
  });
}

void AlignRegions::emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& boxes,
                        const Operand& image) const {
  loop::Builder& code = writer.code;
  writer.for_each(result.shape, {}, [&](const Index& at) {
    const Samples down = samples_of(code, x, boxes, at[0], 0, at[1]);
    const Samples across = samples_of(code, x, boxes, at[0], 1, at[2]);
    const Expr total = code.local("total", identity_element(combine, DType::F64));
    for_each_sample(code, x, image({at[0]}), down, across, [&](std::span<const Tap> taps) {
      Expr sample;
      for (const auto& [pixel, weight] : taps) {
        const Expr term = loop::select(weight == 0, 0, x({pixel[0], pixel[1], pixel[2], at[3]}) * weight);
        sample = sample.defined() ? loop::apply(combine, {sample, term}) : term;
      }
      code.assign(total, loop::apply(combine, {total, loop::cast(DType::F64, sample)}));
    });
    code.store(result.buffer(), result.offset(at), loop::cast(result.dtype, total));
  });
}

Value align_regions(const AlignRegions& settings, Value x, Value boxes, Value image) {
  return add_node(settings, {x, boxes, image});
}

void add_align_regions_op(OpTable& table) { add_ops<AlignRegions>(table); }

}  // namespace ferrule::ops
