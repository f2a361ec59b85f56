// The layers of a chain read line buffers, in which the padding is written out and neighbouring pixels are a fixed step
// apart. So their tiles need neither tests nor a table of addresses.

#include "schedule/cpu/bands/layers.h"

#include "loop/simplify.h"
#include "schedule/cpu/products/panels.h"
#include "schedule/cpu/products/product.h"
#include "schedule/cpu/sliding_tile.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

/// A convolution over all channels, as a product whose rows are the pixels of the run.
class DenseLayer : public LayerWriter {
 public:
  DenseLayer(KernelWriter& kernel, const BandLayer& layer, const Dim& columns)
      : LayerWriter(kernel, layer),
        tile_(TileShape::best_for(kernel.target, columns, layer.down.taps * layer.across.taps * layer.channels(),
                                  layer.features(), best_microkernel({}, kernel.target))),
        panels_(kernel, layer.stage->anchor->inputs[1], {{}, {2, 3, 1}, 0}, tile_) {}

 private:
  void write_tiles(const PixelRun& run, const WindowLines& input, const loop::Buffer* output) const override {
    Product product{.rows = run.count,
                    .columns = layer_.features(),
                    .depth = panels_.depth(),
                    .tile = tile_,
                    .stays_in_cache = true,
                    .store_cycles = epilogue_.cycles(),
                    .stores_to_interleave = epilogue_.vectors_to_interleave()};
    product.panel = [&](const Index&, const Expr& number) { return panels_.panel({int64_t{0}}, number); };
    product.locate = [&](const Index&, std::span<const Expr> pixels) -> Product::Walk {
      return [&, pixels = Index(pixels.begin(), pixels.end())](RowReader& tile) { accumulate(tile, input, pixels); };
    };
    product.store = [&](const Index&, const Expr& pixel, const Lanes& features, const Expr& sum) {
      store(run, pixel, features, sum, output);
    };
    write_product(kernel_, product);
  }

  void accumulate(RowReader& tile, const WindowLines& input, const Index& pixels) const {
    loop::Builder& code = kernel_.code;
    const ops::WindowAxis& across = layer_.across;
    // Without dilation, a row of taps and their channels lie in one run.
    const Shape taps{layer_.down.taps, across.dilation == 1 ? Dim(int64_t{1}) : across.taps};
    const int64_t steps = layer_.channels() * (across.dilation == 1 ? *across.taps.integer() : 1);
    code.grid(taps, [&](const Index& tap) {
      const loop::Buffer line = input.line(code, tap[0]);
      std::vector<loop::Buffer> starts;
      for (const Expr& pixel : pixels) {
        starts.push_back(
            line.advanced(loop::simplify((pixel * across.stride + tap[1] * across.dilation) * input.pixel_stride)));
      }
      tile.accumulate(starts, 1, flatten(tap, taps) * steps, steps);
    });
  }

  const TileShape tile_;
  const Panels panels_;
};

/// A depthwise convolution or a pool: a vector of channels for a few neighbouring windows at a time.
class ChannelwiseLayer : public LayerWriter {
 public:
  ChannelwiseLayer(KernelWriter& kernel, const BandLayer& layer) : LayerWriter(kernel, layer), tile_(layer.across) {
    const Values& inputs = layer.stage->anchor->inputs;
    if (inputs.size() > 1) weights_ = taps_then_channels(kernel, inputs[1]);
  }

 private:
  void write_tiles(const PixelRun& run, const WindowLines& input, const loop::Buffer* output) const override {
    loop::Builder& code = kernel_.code;
    const Expr tiles = loop::simplify(loop::ceil_div(run.count, tile_.windows()));
    code.repeat("tile", tiles, [&](const Expr& number) {
      const Expr first = code.let("first", number * tile_.windows());
      const Expr windows = loop::simplify(run.count % tile_.windows()).is(0)
                               ? Expr(tile_.windows())
                               : code.let("windows", loop::min(run.count - first, tile_.windows()));
      for_each_vector(code, 0, layer_.channels(), kernel_.lanes(), [&](const Lanes& channels) {
        Accumulators totals(code, epilogue_.formula().combine, {DType::F32, channels.count}, tile_.windows(),
                            layer_.down.taps * tile_.taps());
        code.repeat("tap", layer_.down.taps, [&](const Expr& row) { add_row(totals, input, row, first, channels); });
        tile_.store_totals(
            code, totals, windows, epilogue_.vectors_to_interleave(),
            [&](const Expr& window, const Expr& total) { store(run, first + window, channels, total, output); });
      });
    });
  }

  void add_row(Accumulators& totals, const WindowLines& input, const Expr& row, const Expr& first_window,
               const Lanes& channels) const {
    loop::Builder& code = kernel_.code;
    const Expr corner = first_window * layer_.across.stride * input.pixel_stride + channels.first;
    const loop::Buffer pixels{code.let("pixels", input.line(code, row).advanced(loop::simplify(corner)).pointer)};
    const auto pixel = [&](int64_t place) {
      return pixels.load(loop::ramp(tile_.positions()[place] * input.pixel_stride, 1, channels.count), channels.mask);
    };
    const auto weight = [&](int64_t tap) {
      if (!weights_.pointer.defined()) return Expr();
      const Expr start = (row * tile_.taps() + tap) * layer_.channels();
      return loop::cast(DType::F32, weights_.load(channels.positions(start), channels.mask));
    };
    tile_.add_taps(code, totals, pixel, weight);
  }

  const SlidingTile tile_;
  loop::Buffer weights_;  // A pool has none.
};

}  // namespace

void LayerWriter::write(const PixelRun& run, const WindowLines& input, const loop::Buffer* output) const {
  write_tiles(run, input, output);
  if (!activation_) return;
  const loop::Buffer pixels =
      output != nullptr ? *output : kernel_.result.buffer().advanced(position_of(run) * layer_.features());
  activation_->apply(kernel_.code, pixels, run.count * layer_.features());
}

Expr LayerWriter::position_of(const PixelRun& run) const {
  return (run.image * layer_.result().dim(1) + run.row) * layer_.result().dim(2) + run.first;
}

void LayerWriter::store(const PixelRun& run, const Expr& pixel, const Lanes& features, const Expr& total,
                        const loop::Buffer* output) const {
  const Binding at{can_join_rows() ? epilogue_.bind({0, 1, 2}, position_of(run) + pixel)
                                   : epilogue_.bind({0, 1, 2}, Index{run.image, run.row, run.first + pixel}),
                   epilogue_.at().back(), features};
  if (output == nullptr) return epilogue_.store(at, total);
  kernel_.code.store(*output, features.positions(pixel * layer_.features()), epilogue_.value(at, total), features.mask);
}

std::unique_ptr<LayerWriter> layer_writer(KernelWriter& kernel, const BandLayer& layer, const Dim& columns) {
  if (layer.mixes_channels) return std::make_unique<DenseLayer>(kernel, layer, columns);
  return std::make_unique<ChannelwiseLayer>(kernel, layer);
}

}  // namespace ferrule::cpu
