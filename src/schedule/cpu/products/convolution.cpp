// Convolution as a matrix product whose rows are output positions. Nothing is unfolded: for each tap the tile is handed
// the address of every row's channels, or of zeros where the tap falls on padding.

#include "schedule/cpu/products/convolution.h"

#include <algorithm>

#include "graph/match.h"
#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/window.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/paired/plan.h"
#include "schedule/cpu/products/panels.h"
#include "schedule/cpu/products/product.h"
#include "schedule/cpu/products/words.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using ops::WindowAxis;

// With fewer channels than this, finding the addresses for a tap takes longer than its arithmetic.
constexpr int64_t few_channels = 16;
constexpr int64_t wide_dilation = 6;
// Each tile chooses among the addresses of all the parts of a concatenation.
constexpr size_t max_parts = 6;

MicrokernelPtr convolution_microkernel(const KernelWriter& kernel) {
  return best_microkernel(Factors::of(*kernel.stage.anchor, 1), kernel.target);
}

template <DType Sum>
bool accepts_convolution(const KernelWriter& kernel) {
  const Node* node = kernel.stage.anchor;
  if (node == nullptr || node->op.as<ops::Convolve>() == nullptr) return false;
  const Value weights = node->inputs[1];
  return weights.dtype() == Sum && fixed_sizes(weights.shape()) &&
         !is_depthwise(*node->op.as<ops::Convolve>(), weights) && !weights.dim(0).is(1) &&
         convolution_microkernel(kernel);
}

/// The input with its padding written out, after which the windows have none.
Stored write_padded(KernelWriter& kernel, const Operand& x, std::vector<WindowAxis>& windows) {
  Shape before(x.rank(), int64_t{0});
  Shape after = before;
  TensorType type = x;
  for (size_t i = 0; i < windows.size(); ++i) {
    WindowAxis& window = windows[i];
    type.shape[i + 1] = window.input = loop::simplify(window.before + window.input + window.after);
    before[i + 1] = std::exchange(window.before, int64_t{0});
    after[i + 1] = std::exchange(window.after, int64_t{0});
  }
  const Stored padded = kernel.temporary(type);
  fill_padded(kernel, padded, x, before, after,
              {{x.dtype, {}}, [&](const Index&) { return loop::constant(x.dtype, 0); }});
  return padded;
}

std::vector<WindowAxis> convolution_windows(const Node& node) {
  return node.op.as<ops::Convolve>()->windows(node.inputs[0].type(), node.inputs[1].type());
}

/// Whether to pass over a tap that falls on padding for a whole tile. A weight that is not finite makes NaN of a zero.
bool can_skip_padding(Value weights, std::span<const WindowAxis> windows) {
  constexpr double most_taps_inside = 0.88;  // With more, looking would cost what it saves.
  const Tensor known = ops::constant_behind(weights);
  const auto may_be_mostly_padding = [](const WindowAxis& window) {
    return window.before->bounds.max > 3 && !window.input.integer();
  };
  const bool pays =
      share_of_taps_inside(windows) < most_taps_inside || std::ranges::any_of(windows, may_be_mostly_padding);
  return pays && known && is_finite(known);
}

class ConvolutionWriter {
 public:
  /// `parts` hold the input as words, over which `windows` slide. Only a pointwise convolution may have several.
  ConvolutionWriter(KernelWriter& kernel, std::vector<Strided> parts, std::vector<WindowAxis> windows)
      : kernel_(kernel),
        code_(kernel.code),
        weights_(kernel.stage.anchor->inputs[1]),
        groups_(kernel.stage.anchor->op.as<ops::Convolve>()->groups),
        microkernel_(convolution_microkernel(kernel)),
        channels_(*microkernel_->words_in(weights_.dim(1)).integer()),
        windows_(std::move(windows)),
        parts_(std::move(parts)),
        x_(parts_.front()),
        row_axes_(all_axes(kernel.result.rank() - 1)),
        skips_padding_(can_skip_padding(weights_, windows_)) {}

  /// Computes the listed pixels or, with no list, all of them.
  void write(Epilogue epilogue, const PixelList* listed = nullptr) {
    Product product{.batch = {Dim(groups_)},
                    .rows = listed ? listed->count : ferrule::product(sizes_of(kernel_.result.shape, row_axes_)),
                    .columns = loop::simplify(loop::floor_div(weights_.dim(0), groups_)),
                    .batch_is_within_rows = true,
                    .bytes_per_row = channels_ * bytes_of(microkernel_->word()),
                    .store_cycles = epilogue.cycles(),
                    .stores_to_interleave = epilogue.vectors_to_interleave()};
    for (const WindowAxis& window : windows_) product.bytes_per_row *= std::min(window.stride, *window.taps.integer());
    // The lines of the input under a widely dilated window are too far apart for a block of rows to read one twice.
    for (const WindowAxis& window : std::span(windows_).first(windows_.size() - 1)) {
      if (window.dilation >= wide_dilation && window.stride == 1) product.bytes_per_row *= *window.taps.integer();
    }
    product.depth = loop::simplify(channels_ * ferrule::product(std::span(weights_.shape()).subspan(2)));
    product.tile = TileShape::best_for(kernel_.target, product.rows, product.depth, product.columns, microkernel_);
    // Listed pixels are rare, so they get the smallest tile that keeps a core busy, which is the quickest to compile.
    if (listed) product.tile = {4, std::min(product.tile.vectors, 2), product.tile.lanes, microkernel_};

    Axes steps = all_axes(weights_.rank());
    steps.erase(steps.begin(), steps.begin() + 2);
    steps.push_back(1);
    product.locate = [&](const Index& group, std::span<const Expr> rows) -> Product::Walk {
      if (parts_.size() > 1)
        return [this, pixels = Index(rows.begin(), rows.end())](RowReader& tile) { accumulate_parts(tile, pixels); };
      const std::vector<Corner> corners = listed ? locate_listed(group[0], rows, *listed) : locate(group[0], rows);
      return [this, corners](RowReader& tile) { accumulate(tile, corners); };
    };
    product.store = [&](const Index& group, const Expr& row, Lanes columns, const Expr& sum) {
      columns.first = group[0] * product.columns + columns.first;
      if (listed) return epilogue.store_at(listed->at(row), columns, sum);
      epilogue.store({epilogue.bind(row_axes_, row), epilogue.at().back(), columns}, sum);
    };

    const PanelRoles roles{{}, steps, 0, groups_};
    // A paired product would copy the taps on padding, and multiply them.
    const std::optional<PairedPlan> paired = PairedPlan::of(kernel_, product, weights_);
    if (paired && listed == nullptr && !skips_padding_) {
      return write_paired_product(kernel_, *paired, product, weights_, roles);
    }
    const Panels panels(kernel_, weights_, roles, product.tile);
    product.panels_are_constant = panels.is_constant();
    product.panel = [&](const Index& group, const Expr& number) { return panels.panel(group, number); };
    if (panels.is_constant() && listed == nullptr) defer_activation(kernel_, product, epilogue);
    write_product(kernel_, product);
  }

 private:
  /// Whether the taps of the last spatial axis and the channels lie in one run.
  bool last_taps_are_contiguous() const {
    const WindowAxis& last = windows_.back();
    return !last.is_padded() && last.dilation == 1 && groups_ == 1 && x_.strides.end()[-2].is(channels_);
  }

  /// Where a row's window starts: as a position on each axis, and as an address, which may lie in the padding.
  struct Corner {
    Index position;
    loop::Buffer address;
  };

  loop::Buffer address_of(const Expr& group, const Expr& offset) const {
    return {code_.let("corner", x_.origin.advanced(offset + group * channels_).pointer)};
  }

  Corner corner_of(const Expr& group, const Index& pixel) const {
    Index position;
    Expr offset = pixel[0] * x_.strides[0];
    for (size_t i = 0; i < windows_.size(); ++i) {
      offset = offset + position.emplace_back(windows_[i].source(pixel[i + 1], 0)) * x_.strides[i + 1];
    }
    return {position, address_of(group, offset)};
  }

  std::vector<Corner> locate(const Expr& group, std::span<const Expr> rows) const {
    const Shape extents = sizes_of(kernel_.result.shape, row_axes_);
    const bool is_pointwise = std::ranges::all_of(windows_, &WindowAxis::is_identity) && x_.is_even(row_axes_);
    std::vector<Corner> corners;
    Index at;
    for (size_t r = 0; r < rows.size(); ++r) {
      if (is_pointwise) {
        corners.push_back({.address = address_of(group, x_.offset_of(row_axes_, rows[r]))});
        continue;
      }
      at = r == 0 ? unflatten(rows[0], extents) : advanced(at, extents, rows[r] - rows[r - 1]);
      for (Expr& position : at) position = code_.let("position", position);
      corners.push_back(corner_of(group, at));
    }
    return corners;
  }

  std::vector<Corner> locate_listed(const Expr& group, std::span<const Expr> rows, const PixelList& listed) const {
    std::vector<Corner> corners;
    for (const Expr& row : rows) corners.push_back(corner_of(group, listed.at(row)));
    return corners;
  }

  /// The position 0 or 1 further on in row-major order, found with no division.
  Index advanced(Index at, const Shape& extents, Expr step) const {
    for (size_t axis = at.size() - 1; axis > 0; --axis) {
      const Expr wraps = code_.let("wraps", at[axis] + step == extents[axis]);
      at[axis] = loop::select(wraps, 0, at[axis] + step);
      step = loop::cast(DType::I64, wraps);
    }
    at[0] = at[0] + step;
    return at;
  }

  void accumulate(RowReader& tile, const std::vector<Corner>& corners) {
    Shape taps;
    for (const WindowAxis& window : windows_) taps.push_back(window.taps);
    int64_t run = channels_;
    if (last_taps_are_contiguous()) run *= *std::exchange(taps.back(), int64_t{1}).integer();

    const Expr zeros = kernel_.zeros(microkernel_->words_in_row_of_zeros(run));
    code_.grid(taps, [&](const Index& tap) {
      Expr shift = int64_t{0};
      for (size_t i = 0; i < tap.size(); ++i) shift = shift + tap[i] * windows_[i].dilation * x_.strides[i + 1];
      shift = code_.let("shift", shift);
      std::vector<loop::Buffer> starts;
      Expr is_needed = !skips_padding_;
      for (const Corner& corner : corners) {
        const Expr is_inside = falls_on_input(corner.position, tap);
        starts.push_back({code_.let("start", loop::select(is_inside, corner.address.advanced(shift).pointer, zeros))});
        is_needed = is_needed || is_inside;
      }
      tile.accumulate(starts, 1, flatten(tap, taps) * run, run, is_needed);
    });
  }

  /// One loop serves all the parts, so the code is no longer than for one.
  void accumulate_parts(RowReader& tile, const Index& pixels) {
    Index origins;
    Index pixel_strides;
    Index pairs;
    for (const Strided& part : parts_) {
      origins.push_back(part.origin.pointer);
      pixel_strides.push_back(part.offset_of(row_axes_, int64_t{1}));
      pairs.emplace_back(*part.shape.back().integer() / 2);
    }
    const Expr taken = code_.local("taken", int64_t{0});
    code_.repeat("part", std::ssize(parts_), [&](const Expr& part) {
      const loop::Buffer origin{code_.let("origin", choose(part, origins))};
      const Expr stride = code_.let("stride", choose(part, pixel_strides));
      const Expr steps = 2 * code_.let("pairs", choose(part, pairs));
      const Expr first = code_.let("first", taken);
      std::vector<loop::Buffer> starts;
      for (const Expr& pixel : pixels) starts.push_back(origin.advanced(pixel * stride));
      tile.accumulate(starts, 1, first, steps);
      code_.assign(taken, first + steps);
    });
  }

  Expr falls_on_input(const Index& window_start, const Index& tap) const {
    Expr is_inside = true;
    for (size_t i = 0; i < tap.size(); ++i) {
      if (!windows_[i].is_padded()) continue;
      is_inside = is_inside && is_within(window_start[i] + tap[i] * windows_[i].dilation, windows_[i].input);
    }
    return is_inside;
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Value weights_;
  const int64_t groups_;
  const MicrokernelPtr microkernel_;
  const int64_t channels_;  // Of one group, in words.
  const std::vector<WindowAxis> windows_;
  const std::vector<Strided> parts_;
  const Strided& x_;
  const Axes row_axes_;
  const bool skips_padding_;
};

/// The input as the register tile reads it. The windows lose their padding if it is written out.
Strided place_input(KernelWriter& kernel, std::vector<WindowAxis>& windows) {
  const Node& node = *kernel.stage.anchor;
  const MicrokernelPtr microkernel = convolution_microkernel(kernel);
  const Operand given = kernel.operand(node.inputs[0]);
  if (const std::optional<Strided> rows = microkernel->lay_out_rows(kernel, given, given.rank() - 1)) return *rows;
  const Operand x = narrowed(given, microkernel->traits.left);
  const int64_t channels = *microkernel->words_in(node.inputs[1].dim(1)).integer();
  const bool pads_first = channels < few_channels && windows.back().is_padded();
  if (microkernel->packing() == 1) {
    return pads_first ? Strided(write_padded(kernel, x, windows)) : with_channels_last(kernel, x);
  }
  const Strided words = words_in_memory(kernel, x, x.rank() - 1, node.op.as<ops::Convolve>()->groups);
  return pads_first ? Strided(write_padded(kernel, words.operand(), windows)) : words;
}

/// The parts of a concatenation, each with its pixels evenly spaced.
std::vector<Strided> place_parts_of(KernelWriter& kernel, const Node& concat) {
  std::vector<Strided> parts;
  for (const Operand& part : kernel.operands(concat)) {
    const Strided found = with_channels_last(kernel, part);
    parts.push_back(found.is_even(all_axes(part.rank() - 1)) ? found : Strided(materialise(kernel, part)));
  }
  return parts;
}

void write_convolution(KernelWriter& kernel) {
  const Node& node = *kernel.stage.anchor;
  std::vector<WindowAxis> windows = convolution_windows(node);
  const bool has_parts = kernel.computes(node.inputs[0]) && can_read_parts(node);
  const std::vector<Strided> parts =
      has_parts ? place_parts_of(kernel, *node.inputs[0].producer()) : std::vector{place_input(kernel, windows)};
  ConvolutionWriter(kernel, parts, windows).write(Epilogue(kernel));
}

}  // namespace

bool can_read_parts(const Node& node) {
  const auto* convolve = node.op.as<ops::Convolve>();
  if (convolve == nullptr || convolve->groups != 1 || ops::FactorTypes::of(node)) return false;
  const Value x = node.inputs[0];
  const auto concat = match<ops::Concat>(x);
  if (!concat || concat->axis != x.rank() - 1 || x.dtype() != DType::F32 || node.output().dim(-1).is(1)) return false;
  // The register tile takes two steps at a time.
  const auto is_wide = [](Value part) {
    const int64_t channels = part.dim(-1).integer().value_or(0);
    return channels >= few_channels && channels % 2 == 0;
  };
  return concat.node->inputs.size() <= max_parts && std::ranges::all_of(concat.node->inputs, is_wide) &&
         std::ranges::all_of(convolution_windows(node), &WindowAxis::is_identity);
}

void convolve_pixels(KernelWriter& kernel, const Strided& x, const Epilogue& epilogue, const PixelList& pixels) {
  ConvolutionWriter(kernel, {x}, convolution_windows(*kernel.stage.anchor)).write(epilogue, &pixels);
}

const Generator convolution_generator{"convolution", accepts_convolution<DType::F32>, write_convolution};
const Generator integer_convolution_generator{"integer_convolution", accepts_convolution<DType::I32>,
                                              write_convolution};

}  // namespace ferrule::cpu
