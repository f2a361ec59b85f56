// Depthwise convolution and pooling: a vector of channels for a few neighbouring windows at a time, which share the
// weights and much of their input. The addresses of a tile's input pixels go into a small table first, with that of a
// neutral pixel wherever there is padding, so that one branch-free loop serves the interior and the border alike.

#include <algorithm>
#include <set>

#include "base/tensor.h"
#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/window.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/products/words.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using ops::WindowAxis;

// The sums of a tile, and the weights that are in use at one column of its input, must fit in sixteen registers.
constexpr int64_t max_tile_width = 8;
// A row of taps is written out in full, and the table of pixels is on the stack.
constexpr int64_t max_row_taps = 256;
constexpr int64_t max_table_pixels = 8192;
// A pool with more taps than this must slide. One that is nearly global shares no input, and is a plain reduction.
constexpr int64_t max_still_taps = 256;
// A block of a long sum may end after this many columns, since each gives a window at most one term.
constexpr int64_t columns_in_step = 32;

/// One window for each axis but the channels, or none if the node is of another kind or mixes channels.
std::vector<WindowAxis> windows_of(const Node& node) {
  const Value x = node.inputs[0];
  std::vector<WindowAxis> windows;
  if (const auto* pool = node.op.as<ops::ReduceWindow>(); pool != nullptr && x.rank() >= 2) {
    windows = pool->windows(x.type());
    if (!is_identity(windows.back())) return {};
    windows.pop_back();
  } else if (const auto* convolve = node.op.as<ops::Convolve>()) {
    const Value weights = node.inputs[1];
    if (!weights.dim(1).is(1) || !weights.dim(0).is(convolve->groups)) return {};
    windows = convolve->windows(x.type(), weights.type());
    windows.insert(windows.begin(), identity_window(x.dim(0)));
  }
  return windows;
}

/// A sum reads narrow numbers as they lie and widens them itself. Its padding, 0, is the same in every type.
DType type_to_read(const Node& node) {
  const auto* pool = node.op.as<ops::ReduceWindow>();
  const bool is_sum = pool == nullptr || pool->combine == loop::Operation::Add;
  const DType source = ops::source_type_of(node.inputs[0]);
  return is_sum && node.output().dtype() == DType::F32 && is_integer(source) ? source : node.output().dtype();
}

int64_t best_tile_width(const Dim& width) {
  const int64_t size = width.integer().value_or(0);
  const auto cost = [&](int64_t tile) { return (size + tile - 1) / tile * (tile + 1); };
  int64_t best = max_tile_width;
  for (int64_t tile = max_tile_width - 1; tile >= 1; --tile) best = cost(tile) < cost(best) ? tile : best;
  return best;
}

int64_t column_of(const WindowAxis& axis, int64_t window, int64_t tap) {
  return window * axis.stride + tap * axis.dilation;
}

/// The columns of the input that a tile of neighbouring windows reads, counted from its first.
std::vector<int64_t> columns_under(const WindowAxis& axis, int64_t windows) {
  std::set<int64_t> columns;
  for (int64_t i = 0; i < windows; ++i) {
    for (int64_t tap = 0; tap < *axis.taps.integer(); ++tap) columns.insert(column_of(axis, i, tap));
  }
  return {columns.begin(), columns.end()};
}

/// The axis along which neighbouring windows share the most: the last, unless the window is a column.
size_t sliding_axis(const std::vector<WindowAxis>& windows) {
  size_t axis = windows.size() - 1;
  while (axis > 0 && windows[axis].taps.is(1)) --axis;
  return windows[axis].taps.is(1) ? windows.size() - 1 : axis;
}

class WindowWriter {
 public:
  explicit WindowWriter(KernelWriter& kernel)
      : kernel_(kernel),
        code_(kernel.code),
        node_(*kernel.stage.anchor),
        outer_(windows_of(node_)),
        axis_(sliding_axis(outer_)),
        sliding_(outer_[axis_]),
        x_(with_channels_last(kernel, narrowed(kernel.operand(node_.inputs[0]), type_to_read(node_)))),
        epilogue_(kernel),
        width_(kernel.result.shape[axis_]),
        channels_(kernel.result.dim(-1)),
        tile_width_(best_tile_width(width_)),
        dtype_(node_.output().dtype()),
        lanes_(dtype_ == DType::F32 ? kernel.lanes()
                                    : lanes_along(channels_, kernel.target.vector_bytes / bytes_of(dtype_))) {
    // The tile covers the sliding axis, so among the rows of the window that axis has one tap.
    outer_[axis_] = identity_window(width_);
    for (const WindowAxis& window : outer_) outer_taps_.push_back(window.taps);
    columns_ = columns_under(sliding_, tile_width_);
    if (node_.inputs.size() == 1) return;
    weights_ = taps_then_channels(node_.inputs[1]);
    const Tensor known = ops::constant_behind(node_.inputs[1]);
    skips_rows_of_padding_ = known && is_finite(known);
  }

  void write() {
    Shape tasks(kernel_.result.shape.begin(), kernel_.result.shape.end() - 1);
    tasks[axis_] = loop::simplify(loop::ceil_div(width_, tile_width_));
    const int64_t vectors = tile_width_ * loop::estimate(channels_) / lanes_;
    const int64_t cycles = loop::estimate(product(outer_taps_)) * row_taps() / 2 + epilogue_.cycles();
    spread(kernel_, tasks, vectors * cycles, [&](Index corner) {
      corner[axis_] = code_.let("first", corner[axis_] * tile_width_);
      const loop::Buffer pixels = find_pixels(corner);
      for_each_vector(code_, 0, channels_, lanes_, [&](const Lanes& lanes) { write_tile(corner, pixels, lanes); });
    });
  }

 private:
  int64_t row_taps() const { return *sliding_.taps.integer(); }

  loop::Buffer taps_then_channels(Value weights) {
    Axes order = all_axes(weights.rank());
    std::ranges::rotate(order, order.begin() + 1);
    if (const std::optional<Stored> packed = kernel_.store_transposed(weights, order)) return packed->buffer();
    const Operand given = kernel_.operand(weights);
    const auto element = [&](const Index& at) { return ops::Transpose{order}.lower(at, given).term; };
    return materialise(kernel_, {{given.dtype, ops::permuted(given.shape, order)}, element}).buffer();
  }

  /// Visits the rows of the window that matter, with the number of each among all its rows.
  void for_each_row(const Index& corner, FunctionRef<void(const Index& taps, const Expr& number)> body,
                    const Index& taps = {}) {
    if (taps.size() == outer_.size()) return body(taps, flatten(taps, outer_taps_));
    const WindowAxis& window = outer_[taps.size()];
    const ReductionAxis rows = skips_rows_of_padding_ && window.is_padded() ? window.taps_inside(corner[taps.size()])
                                                                            : ReductionAxis::over(window.taps);
    code_.range("tap", rows.begin, rows.end, 1, [&](const Expr& tap) {
      Index inner = taps;
      inner.push_back(tap);
      for_each_row(corner, body, inner);
    });
  }

  loop::Buffer find_pixels(const Index& corner) {
    const Scalar neutral = *identity_element(epilogue_.formula().combine, x_.origin.dtype).constant();
    const Expr padding = kernel_.weight({Tensor::filled({*channels_.integer()}, neutral)});
    const int64_t count = std::ssize(columns_);
    const loop::Buffer pixels = code_.stack_buffer("pixels", DType::Handle, *product(outer_taps_).integer() * count);
    const Expr left = code_.let("left", sliding_.source(corner[axis_], 0));
    const Expr& step = x_.strides[axis_];

    for_each_row(corner, [&](const Index& taps, const Expr& number) {
      Expr offset = left * step;
      Expr is_row_inside = true;
      for (size_t i = 0; i < taps.size(); ++i) {
        if (i == axis_) continue;
        const Expr position = outer_[i].source(corner[i], taps[i]);
        offset = offset + position * x_.strides[i];
        if (!skips_rows_of_padding_) is_row_inside = is_row_inside && is_within(position, outer_[i].input);
      }
      const loop::Buffer row{code_.let("row", x_.origin.advanced(offset).pointer), x_.origin.dtype};
      for (int64_t i = 0; i < count; ++i) {
        const Expr is_inside = is_row_inside && is_within(left + columns_[i], sliding_.input);
        code_.store(pixels, number * count + i,
                    loop::select(is_inside, row.advanced(columns_[i] * step).pointer, padding));
      }
    });
    return pixels;
  }

  void write_tile(const Index& corner, const loop::Buffer& pixels, const Lanes& lanes) {
    Accumulators totals(code_, epilogue_.formula().combine, {dtype_, lanes.count}, tile_width_,
                        product(outer_taps_) * row_taps());

    for_each_row(corner, [&](const Index&, const Expr& number) {
      // A weight is loaded when the first window needs it, so a long row takes no more registers than a short one.
      std::vector<Expr> weights(row_taps());
      const auto weighted = [&](const Expr& value, int64_t tap) {
        if (!weights_.pointer.defined()) return value;
        if (!weights[tap].defined()) {
          const Expr weight = weights_.load(lanes.positions((number * row_taps() + tap) * channels_), lanes.mask);
          weights[tap] = code_.let("weight", loop::cast(DType::F32, weight));
        }
        return value * weights[tap];
      };
      // Column by column, so that each input is finished with before the next takes a register.
      for (int64_t c = 0; c < std::ssize(columns_); ++c) {
        const loop::Buffer pixel{pixels[loop::simplify(number * std::ssize(columns_) + c)], x_.origin.dtype};
        const Expr value = code_.let("value", loop::cast(dtype_, pixel.load(lanes.positions(), lanes.mask)));
        for (int64_t i = 0; i < tile_width_; ++i) {
          for (int64_t tap = 0; tap < row_taps(); ++tap) {
            if (column_of(sliding_, i, tap) == columns_[c]) totals.add(i, weighted(value, tap));
          }
        }
        if (row_taps() > columns_in_step && (c + 1) % columns_in_step == 0) totals.end_step(columns_in_step);
      }
      totals.end_step(std::min(row_taps(), columns_in_step));
    });

    const bool is_whole = loop::simplify(width_ % tile_width_).is(0);
    for (int64_t i = 0; i < tile_width_; ++i) {
      Index pixel = corner;
      pixel[axis_] = corner[axis_] + i;
      code_.when(is_whole || i == 0 ? Expr(true) : pixel[axis_] < width_,
                 [&] { epilogue_.store_at(pixel, lanes, totals.total(i)); });
    }
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Node& node_;
  std::vector<WindowAxis> outer_;
  const size_t axis_;
  const WindowAxis sliding_;
  const Strided x_;
  const Epilogue epilogue_;
  const Dim width_;
  const Dim channels_;
  const int64_t tile_width_;
  const DType dtype_;
  const int lanes_;
  Shape outer_taps_;
  std::vector<int64_t> columns_;
  loop::Buffer weights_;
  bool skips_rows_of_padding_ = true;  // Unless a weight may not be finite, which makes NaN of a zero.
};

bool accepts_windows(const KernelWriter& kernel) {
  const Node* node = kernel.stage.anchor;
  if (node == nullptr) return false;
  const DType dtype = node->output().dtype();
  const bool pools_bytes = (dtype == DType::U8 || dtype == DType::I8) && node->op.as<ops::ReduceWindow>() != nullptr;
  if (dtype != DType::F32 && !pools_bytes) return false;
  const std::vector<WindowAxis> windows = windows_of(*node);
  Shape taps;
  for (const WindowAxis& window : windows) taps.push_back(window.taps);
  if (windows.empty() || !fixed_sizes(taps) || node->output().dim(-1).integer().value_or(0) <= 1) return false;

  const WindowAxis& sliding = windows[sliding_axis(windows)];
  const int64_t all_taps = *product(taps).integer();
  const int64_t row_taps = *sliding.taps.integer();
  if (row_taps > max_row_taps || all_taps > max_table_pixels) return false;
  const bool slides = sliding.stride < row_taps && loop::estimate(sliding.output()) > 1;
  const bool is_small = all_taps <= max_still_taps && row_taps <= columns_in_step;
  if (!slides && !is_small && node->op.as<ops::ReduceWindow>() != nullptr) return false;
  return all_taps / row_taps * std::ssize(columns_under(sliding, max_tile_width)) <= max_table_pixels;
}

}  // namespace

const Generator windows_generator{"windows", accepts_windows,
                                  [](KernelWriter& kernel) { WindowWriter(kernel).write(); }};

}  // namespace ferrule::cpu
