// Depthwise convolution, pooling and convolution in narrow groups: a vector of channels for a few neighbouring windows
// at a time. The addresses of a tile's input pixels go into a small table first, with that of a neutral pixel wherever
// there is padding, so that one branch-free loop serves the interior and the border alike.

#include <algorithm>

#include "base/multiples.h"
#include "base/tensor.h"
#include "loop/simplify.h"
#include "ops/nn/common.h"
#include "ops/window.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/products/panels.h"
#include "schedule/cpu/products/words.h"
#include "schedule/cpu/row_sums.h"
#include "schedule/cpu/sliding_tile.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using ops::WindowAxis;

// A row of taps is written out in full, and the table of pixels is on the stack.
constexpr int64_t max_row_taps = 256;
constexpr int64_t max_table_pixels = 8192;
// A pool with more taps than this must slide. One that is nearly global shares no input, and is a plain reduction.
constexpr int64_t max_still_taps = 256;
// With more channels in a group, the register tile has enough steps for each tap to pay for finding its rows.
constexpr int64_t max_group_channels = 16;
// An input of fewer second-level caches than this is near enough without prefetching.
constexpr int64_t caches_worth_fetching = 4;
// As many as lie under a tile with strides of 2.
constexpr int64_t max_fetched_pixels = 4 * SlidingTile::max_windows;
constexpr int64_t max_stack_height = 6;
// Smaller windows gain less from a stack than they lose by reading memory out of order.
constexpr int64_t least_shared_rows = 3;
// Stacks are lower where higher ones would leave too few tasks to share.
constexpr int64_t least_stacks = 8;

Shape taps_along(std::span<const WindowAxis> windows) {
  Shape taps;
  for (const WindowAxis& window : windows) taps.push_back(window.taps);
  return taps;
}

/// Whether the groups have a few channels, and a vector of features lies within one of them or covers whole ones.
bool has_narrow_groups(const Node& node, int lanes) {
  const int64_t groups = node.op.as<ops::Convolve>()->groups;
  const Tensor& weights = node.inputs[1].constant();
  if (groups == 1 || !weights || weights.size() == 0 || ops::FactorTypes::of(node)) return false;
  const int64_t features = weights.shape()[0] / groups;
  const int64_t channels = weights.shape()[1];
  const int64_t terms = weights.size() / weights.shape()[0];
  const bool fits_vectors = features % lanes == 0 || (features == channels && lanes % features == 0);
  return fits_vectors && channels <= max_group_channels && terms > channels && terms <= longest_float32_sum;
}

/// One window for each axis but the channels, or none if the node is of another kind or mixes many channels.
std::vector<WindowAxis> windows_of(const Node& node, int lanes) {
  const Value x = node.inputs[0];
  std::vector<WindowAxis> windows;
  if (const auto* pool = node.op.as<ops::ReduceWindow>(); pool != nullptr && x.rank() >= 2) {
    windows = pool->windows(x.type());
    if (!windows.back().is_identity()) return {};
    windows.pop_back();
  } else if (const auto* convolve = node.op.as<ops::Convolve>()) {
    const Value weights = node.inputs[1];
    if (!is_depthwise(*convolve, weights) && !has_narrow_groups(node, lanes)) return {};
    windows = convolve->windows(x.type(), weights.type());
    windows.insert(windows.begin(), WindowAxis::identity(x.dim(0)));
  }
  return windows;
}

/// A sum reads narrow numbers as they lie and widens them itself. Its padding, 0, is the same in every type.
DType type_to_read(const Node& node) {
  const auto* pool = node.op.as<ops::ReduceWindow>();
  const bool is_sum = pool == nullptr || pool->combine == loop::Operation::Add;
  const DType source = ops::source_type_of(node.inputs[0]);
  return is_sum && node.output().dtype() == DType::F32 && (is_integer(source) || source == DType::BF16)
             ? source
             : node.output().dtype();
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
        outer_(windows_of(node_, kernel.lanes())),
        axis_(sliding_axis(outer_)),
        sliding_(outer_[axis_]),
        x_(with_channels_last(kernel, narrowed(kernel.operand(node_.inputs[0]), type_to_read(node_)))),
        epilogue_(kernel),
        width_(kernel.result.shape[axis_]),
        channels_(kernel.result.dim(-1)),
        tile_(sliding_),
        dtype_(node_.output().dtype()),
        lanes_(dtype_ == DType::F32 ? kernel.lanes()
                                    : lanes_along(channels_, kernel.target.vector_bytes / bytes_of(dtype_))) {
    // The tile covers the sliding axis, so among the rows of the window that axis has one tap.
    outer_[axis_] = WindowAxis::identity(width_);
    outer_taps_ = taps_along(outer_);
    if (node_.inputs.size() == 1) return;
    const Value weights = node_.inputs[1];
    if (is_depthwise(*node_.op.as<ops::Convolve>(), weights)) {
      weights_ = taps_then_channels(kernel, weights);
    } else {
      Axes steps = ops::axes_from(2, weights.rank());
      steps.push_back(1);
      panels_.emplace(kernel, weights, PanelRoles{{}, steps, 0},
                      TileShape{1, 1, lanes_, best_microkernel({}, kernel.target)});
      group_channels_ = *weights.dim(1).integer();
    }
    const Tensor known = ops::constant_behind(weights);
    skips_rows_of_padding_ = known && is_finite(known);
  }

  void write() {
    Shape tasks(kernel_.result.shape.begin(), kernel_.result.shape.end() - 1);
    tasks[axis_] = loop::simplify(loop::ceil_div(width_, tile_.windows()));
    stack_height_ = best_stack_height(kernel_.group.sums_rows ? tasks[0] * tasks[1] : product(tasks));
    if (stack_height_ > 1) tasks[axis_ - 1] = count_stacks();
    const int64_t vectors = stack_height_ * tile_.windows() * loop::estimate(channels_) / lanes_;
    const int64_t cycles =
        loop::estimate(product(outer_taps_)) * tile_.taps() * group_channels_ / 2 + epilogue_.cycles();
    // Only along the last axis do a tile's results lie in one run.
    if (axis_ + 1 == tasks.size()) activation_ = epilogue_.take_activation();
    if (!kernel_.group.sums_rows)
      return spread(kernel_, tasks, vectors * cycles, [&](const Index& task) { write_stack(stack_at(task)); });

    const RowSums sums(kernel_, int64_t{1});
    spread(kernel_, {tasks[0], tasks[1]}, loop::estimate(tasks[2]) * vectors * cycles, [&](const Index& task) {
      code_.repeat("tile", tasks[2], [&](const Expr& tile) { write_stack(stack_at({task[0], task[1], tile})); });
      for_each_tile(stack_at({task[0], task[1], int64_t{0}}), [&](const Index& corner, const Expr&) {
        sums.add_run(corner[0] * kernel_.result.dim(1) + corner[1], int64_t{0}, int64_t{0}, width_);
      });
    });
  }

 private:
  /// Tiles that lie one under the other. Each vector of channels goes down them all, so its weights, and the rows of
  /// the input that they share, stay in the first-level cache.
  struct Stack {
    Index corner;
    Expr height;
  };

  int64_t best_stack_height(const Dim& tiles) const {
    if (axis_ == 0) return 1;
    const WindowAxis& down = outer_[axis_ - 1];
    const int64_t taps = *down.taps.integer();
    const bool shares_rows =
        down.dilation == 1 && taps - down.stride >= least_shared_rows && product(outer_taps_).is(taps);
    if (!shares_rows || max_stack_height * taps * std::ssize(tile_.positions()) > max_table_pixels) return 1;
    return std::clamp<int64_t>(ceil_div(loop::estimate(tiles), least_stacks), 1, max_stack_height);
  }

  Dim count_stacks() const { return loop::simplify(loop::ceil_div(kernel_.result.dim(axis_ - 1), stack_height_)); }

  /// The stacks of a column differ in height by one at most.
  Stack stack_at(Index task) const {
    task[axis_] = code_.let("first", task[axis_] * tile_.windows());
    if (stack_height_ == 1) return {task, int64_t{1}};
    const auto top_of = [&](const Expr& stack) {
      return loop::simplify(loop::floor_div(stack * kernel_.result.dim(axis_ - 1), count_stacks()));
    };
    const Expr end = top_of(task[axis_ - 1] + 1);
    task[axis_ - 1] = code_.let("top", top_of(task[axis_ - 1]));
    return {task, code_.let("height", end - task[axis_ - 1])};
  }

  void for_each_tile(const Stack& stack, FunctionRef<void(const Index& corner, const Expr& level)> body) const {
    code_.repeat("level", stack.height, [&](const Expr& level) {
      Index corner = stack.corner;
      if (stack_height_ > 1) corner[axis_ - 1] = code_.let("row", corner[axis_ - 1] + level);
      body(corner, level);
    });
  }

  void write_stack(const Stack& stack) {
    const bool is_whole = loop::simplify(width_ % tile_.windows()).is(0);
    const Expr windows = is_whole ? Expr(tile_.windows())
                                  : code_.let("windows", loop::min(width_ - stack.corner[axis_], tile_.windows()));
    std::vector<WindowAxis> covered = outer_;
    const int64_t stride = stack_height_ > 1 ? outer_[axis_ - 1].stride : 0;
    if (stack_height_ > 1) covered[axis_ - 1].taps = covered[axis_ - 1].taps + (stack_height_ - 1) * stride;
    const loop::Buffer pixels = find_pixels(covered, stack.corner);

    for_each_vector(code_, 0, channels_, lanes_, [&](const Lanes& lanes) {
      for_each_tile(stack, [&](const Index& corner, const Expr& level) {
        fetch_ahead(corner, lanes);
        const loop::Buffer own_pixels = pixels.advanced(level * stride * std::ssize(tile_.positions()));
        store_tile(corner, windows, lanes, sum_tile(corner, own_pixels, lanes));
      });
    });
    if (!activation_) return;
    for_each_tile(stack, [&](Index corner, const Expr&) {
      corner.emplace_back(int64_t{0});
      activation_->apply(code_, kernel_.result.buffer().advanced(kernel_.result.offset(corner)), windows * channels_);
    });
  }

  /// Visits the rows of the windows that matter, with the number of each among all their rows.
  void for_each_row(std::span<const WindowAxis> windows, const Index& corner,
                    FunctionRef<void(const Index& taps, const Expr& number)> body, const Index& taps = {}) {
    if (taps.size() == windows.size()) return body(taps, flatten(taps, taps_along(windows)));
    const WindowAxis& window = windows[taps.size()];
    const ReductionAxis rows = skips_rows_of_padding_ && window.is_padded() ? window.taps_inside(corner[taps.size()])
                                                                            : ReductionAxis::over(window.taps);
    code_.range("tap", rows.begin, rows.end, 1, [&](const Expr& tap) {
      Index inner = taps;
      inner.push_back(tap);
      for_each_row(windows, corner, body, inner);
    });
  }

  loop::Buffer find_pixels(std::span<const WindowAxis> windows, const Index& corner) {
    const Scalar neutral = *identity_element(epilogue_.formula().combine, x_.origin.dtype).constant();
    const Expr padding =
        kernel_.weight({Tensor::filled({*channels_.integer() / group_features() * group_channels_}, neutral)});
    const std::vector<int64_t>& columns = tile_.positions();
    const int64_t count = std::ssize(columns);
    const loop::Buffer pixels =
        code_.stack_buffer("pixels", DType::Handle, *product(taps_along(windows)).integer() * count);
    const Expr left = code_.let("left", sliding_.source(corner[axis_], 0));
    const Expr& step = x_.strides[axis_];

    for_each_row(windows, corner, [&](const Index& taps, const Expr& number) {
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
        const Expr is_inside = is_row_inside && is_within(left + columns[i], sliding_.input);
        code_.store(pixels, number * count + i,
                    loop::select(is_inside, row.advanced(columns[i] * step).pointer, padding));
      }
    });
    return pixels;
  }

  /// The last rows under a window come from memory, and a tile reads them in an order that the processor's prefetcher
  /// cannot follow. So each vector of channels fetches its share of those under the next tile, in order.
  void fetch_ahead(const Index& corner, const Lanes& lanes) {
    if (axis_ == 0 || !loop::same(x_.strides[axis_], channels_)) return;
    const int64_t pixels = tile_.windows() * sliding_.stride;
    Expr offset = (sliding_.source(corner[axis_], sliding_.taps - 1) + pixels) * channels_ + lanes.first * pixels;
    for (size_t i = 0; i < outer_.size(); ++i) {
      if (i != axis_) offset = offset + outer_[i].source(corner[i], outer_[i].taps - 1) * x_.strides[i];
    }
    const ops::WindowAxis& down = outer_[axis_ - 1];
    const int64_t new_rows = std::min(down.stride, *down.taps.integer());
    const int64_t element_bytes = bytes_of(x_.origin.dtype);
    if (new_rows * pixels > max_fetched_pixels) return;
    code_.when(loop::simplify(product(x_.shape) > caches_worth_fetching * kernel_.target.l2_bytes / element_bytes),
               [&] {
                 for (int64_t row = 0; row < new_rows; ++row) {
                   for (int64_t ahead = 0; ahead < pixels * lanes_; ahead += cache_line_words * 4 / element_bytes) {
                     code_.prefetch(x_.origin, loop::simplify(offset - row * x_.strides[axis_ - 1] + ahead), 2);
                   }
                 }
               });
  }

  int64_t group_features() const { return panels_ ? *channels_.integer() / node_.op.as<ops::Convolve>()->groups : 1; }

  /// For each of these features, one channel of its group.
  Expr input_for(const loop::Buffer& pixel, const Lanes& features, const Expr& channel) const {
    if (panels_ && group_features() >= lanes_) {
      return loop::splat(pixel[loop::floor_div(features.first, group_features()) * group_channels_ + channel], lanes_);
    }
    const Expr own = pixel.load(features.positions(), features.mask);
    if (!panels_) return own;
    const Expr group_start = loop::ramp(loop::integer_constant(DType::I32, 0), 1, lanes_) & -group_channels_;
    return loop::permute(loop::cast(dtype_, own), group_start + loop::cast(DType::I32, channel));
  }

  Accumulators sum_tile(const Index& corner, const loop::Buffer& pixels, const Lanes& lanes) {
    // A convolution in groups is held to the bound of a product, which its few terms keep with no blocks.
    Accumulators totals(code_, epilogue_.formula().combine, {dtype_, lanes.count}, tile_.windows(),
                        panels_ ? Dim(1) : product(outer_taps_) * tile_.taps());
    const loop::Buffer panel =
        panels_ ? panels_->panel({int64_t{0}}, loop::floor_div(lanes.first, lanes_)).items : loop::Buffer();
    const int64_t columns = std::ssize(tile_.positions());

    for_each_row(outer_, corner, [&](const Index&, const Expr& number) {
      code_.repeat("channel", group_channels_, [&](const Expr& channel) {
        const auto input = [&](int64_t column) {
          const loop::Buffer pixel{pixels[loop::simplify(number * columns + column)], x_.origin.dtype};
          return loop::cast(dtype_, input_for(pixel, lanes, channel));
        };
        const auto weight = [&](int64_t tap) {
          const Expr step = (number * tile_.taps() + tap) * group_channels_ + channel;
          if (panels_) return panel[loop::ramp(loop::simplify(step * lanes_), 1, lanes_)];
          if (!weights_.pointer.defined()) return Expr();
          return loop::cast(DType::F32, weights_.load(lanes.positions(step * channels_), lanes.mask));
        };
        tile_.add_taps(code_, totals, input, weight);
      });
    });
    return totals;
  }

  void store_tile(const Index& corner, const Expr& windows, const Lanes& lanes, const Accumulators& totals) {
    const auto store = [&](const Expr& window, const Expr& total) {
      Index pixel = corner;
      pixel[axis_] = corner[axis_] + window;
      epilogue_.store_at(pixel, lanes, total);
    };
    tile_.store_totals(code_, totals, windows, epilogue_.vectors_to_interleave(), store);
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Node& node_;
  std::vector<WindowAxis> outer_;
  const size_t axis_;
  const WindowAxis sliding_;
  const Strided x_;
  Epilogue epilogue_;
  const Dim width_;
  const Dim channels_;
  const SlidingTile tile_;
  const DType dtype_;
  const int lanes_;
  Shape outer_taps_;
  int64_t stack_height_ = 1;
  std::optional<Activation> activation_;
  loop::Buffer weights_;          // Of a depthwise convolution: [taps..., channels].
  std::optional<Panels> panels_;  // Of one in groups: [taps..., channels of a group] for each vector of features.
  int64_t group_channels_ = 1;
  bool skips_rows_of_padding_ = true;  // Unless a weight may not be finite, which makes NaN of a zero.
};

bool accepts_windows(const KernelWriter& kernel) {
  const Node* node = kernel.stage.anchor;
  if (node == nullptr) return false;
  const DType dtype = node->output().dtype();
  const bool pools_bytes = (dtype == DType::U8 || dtype == DType::I8) && node->op.as<ops::ReduceWindow>() != nullptr;
  if (dtype != DType::F32 && !pools_bytes) return false;
  const std::vector<WindowAxis> windows = windows_of(*node, kernel.lanes());
  const Shape taps = taps_along(windows);
  if (windows.empty() || !fixed_sizes(taps) || node->output().dim(-1).integer().value_or(0) <= 1) return false;

  const WindowAxis& sliding = windows[sliding_axis(windows)];
  const int64_t all_taps = *product(taps).integer();
  const int64_t row_taps = *sliding.taps.integer();
  if (row_taps > max_row_taps || all_taps > max_table_pixels) return false;
  const bool slides = sliding.stride < row_taps && loop::estimate(sliding.output()) > 1;
  const bool is_small = all_taps <= max_still_taps && row_taps <= SlidingTile::positions_in_step;
  if (!slides && !is_small && node->op.as<ops::ReduceWindow>() != nullptr) return false;
  return all_taps / row_taps * std::ssize(SlidingTile(sliding).positions()) <= max_table_pixels;
}

}  // namespace

const Generator windows_generator{"windows", accepts_windows,
                                  [](KernelWriter& kernel) { WindowWriter(kernel).write(); }};

}  // namespace ferrule::cpu
