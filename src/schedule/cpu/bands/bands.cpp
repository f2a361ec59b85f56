// The tiler of a chain of convolutions. It owns the threads and the line buffers. An image is cut into strips of
// columns, and a task takes a band of a strip's rows. Before a layer computes a row, the one before it computes those
// rows under the window that its line buffer does not hold yet. Rows are numbered through all the images of a batch.
//
// No sum depends on where its band or strip ends, so the number of threads changes no bits.

#include <algorithm>

#include "base/multiples.h"
#include "loop/simplify.h"
#include "schedule/cpu/bands/layers.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/row_sums.h"
#include "schedule/cpu/sliding_tile.h"
#include "schedule/cpu/strided.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::simplify;

// Long bands repeat few rows, but a run can stop, and a thread can take over another's work, only between two.
constexpr int64_t most_band_cycles = 8'000'000;
constexpr int64_t rows_to_pay_for_a_band = 32;
// Where an image turns out too narrow to fill its tiles, a pointwise layer takes several rows as one run of this
// length.
constexpr int64_t joined_pixels = 4 * least_band_columns;

Dim rows_of(Value images) { return images.dim(0) * images.dim(1); }

class BandTiler {
 public:
  BandTiler(KernelWriter& kernel, std::vector<BandLayer> layers)
      : kernel_(kernel),
        code_(kernel.code),
        layers_(std::move(layers)),
        source_(kernel.operand(layers_.front().input())),
        strip_(widest_strip(layers_, kernel.target)),
        is_one_strip_(kernel.result.dim(2)->bounds.max <= strip_) {
    if (layers_.front().reads_only_its_pixels()) in_memory_ = in_place(source_);
    if (in_memory_ && !in_memory_->strides.back().is(1)) in_memory_.reset();
    const std::vector<int64_t> columns = columns_of_layers(layers_, strip_);
    for (size_t i = 0; i < layers_.size(); ++i) {
      const BandLayer& layer = layers_[i];
      Link& link = links_.emplace_back();
      link.writer = layer_writer(kernel, layer, is_one_strip_ ? layer.result().dim(2) : loop::size_variable("columns"));
      const bool reads_memory = i == 0 && in_memory_;
      link.may_join_rows = layer.result().dim(2)->bounds.min < least_band_columns && link.writer->can_join_rows() &&
                           (!reads_memory || in_memory_->is_even({0, 1, 2}));
      if (reads_memory) continue;
      const int64_t pixels =
          std::max(loop::estimate(layer.columns_read(columns[i])), link.may_join_rows ? joined_pixels : 0);
      // The extra cache line keeps the lines out of each other's cache sets.
      link.line_floats = round_up(pixels * layer.channels(), cache_line_words) + cache_line_words;
      link.lines = loop::estimate(layer.down.span());
      link.offset = take_scratch((link.lines + (layer.down.is_padded() ? 1 : 0)) * link.line_floats);
      if (i > 0 && links_[i - 1].may_join_rows && !link.may_join_rows)
        link.queue_offset = take_scratch(joined_pixels * layer.channels());
    }
  }

  /// The rows of all strips are shared out evenly, so a task may have a band in each of several.
  void write() {
    const Dim& width = kernel_.result.dim(2);
    const Dim strip_count = is_one_strip_ ? Dim(int64_t{1}) : simplify(loop::ceil_div(width, strip_));
    if (kernel_.group.sums_rows) row_sums_.emplace(kernel_, strip_count);
    const Expr strips = code_.let("strips", strip_count);
    const Expr height = code_.let("height", rows_of(layers_.back().result()));
    const Expr rows = code_.let("rows", strips * height);
    code_.when(rows > 0, [&] {
      const Expr tasks = code_.let("tasks", count_tasks(rows));
      spread(kernel_, {tasks}, most_band_cycles, [&](const Index& task) {
        memory_ = kernel_.scratch(DType::F32, scratch_floats_);
        const Expr begin = code_.let("begin", loop::floor_div(rows * task[0], tasks));
        const Expr end = code_.let("end", loop::floor_div(rows * (task[0] + 1), tasks));
        code_.range("strip", loop::floor_div(begin, height), loop::ceil_div(end, height), 1, [&](const Expr& strip) {
          start_band(strip, strips);
          const Expr first = code_.let("first_row", loop::max(begin - strip * height, 0));
          write_rows(links_.size() - 1, first, loop::min(end - strip * height, height) - first, nullptr);
        });
      });
    });
    if (row_sums_) row_sums_->finish();
  }

 private:
  struct Columns {
    Expr first;
    Expr count;
  };

  /// A layer, and the line buffer that holds its input. Row r is in line `r % lines`, and one more line is all padding.
  struct Link {
    std::unique_ptr<LayerWriter> writer;
    int64_t lines = 0;
    int64_t line_floats = 0;
    int64_t offset = 0;  // In the scratch memory.
    bool may_join_rows = false;
    /// Where the rows that the layer before has joined wait for their turn in the line buffer.
    std::optional<int64_t> queue_offset;

    // Of the band being written.
    Columns input;
    Columns result;
    Expr margin;    // The pixels of padding at the start of a line.
    Expr next_row;  // The rows before this one have been in the buffer, or are not needed.
    Expr rows_in_run;
    Expr first_queued;
    Expr end_queued;
  };

  int64_t take_scratch(int64_t floats) {
    return std::exchange(scratch_floats_, scratch_floats_ + round_up(floats, cache_line_words));
  }

  /// As few as give each thread the same number, of a length that is neither too long nor too short to share.
  Expr count_tasks(const Expr& rows) const {
    const Value result = layers_.back().result();
    int64_t cycles = 0;
    for (const BandLayer& layer : layers_) {
      cycles += layer.row_cycles(kernel_.lanes()) * loop::estimate(layer.result().dim(1));
    }
    const int64_t pixel_cycles =
        std::max<int64_t>(cycles / std::max<int64_t>(loop::estimate(result.dim(1) * result.dim(2)), 1), 1);
    const Expr row_cycles = loop::clamp(result.dim(2), 1, strip_) * pixel_cycles;
    const Expr most_rows = loop::max(loop::floor_div(most_band_cycles, row_cycles), rows_to_pay_for_a_band);
    const Expr least_rows = loop::ceil_div(8 * task_cycles, row_cycles);
    const Expr threads = code_.call_service("count_threads", {});
    const Expr tasks = threads * loop::ceil_div(rows, threads * most_rows);
    return loop::clamp(loop::min(tasks, loop::ceil_div(rows, least_rows)), 1, loop::max_size);
  }

  /// Finds the columns of each layer, from the last to the first, and writes the padding around them.
  void start_band(const Expr& strip, const Expr& strips) {
    const Dim& width = kernel_.result.dim(2);
    strip_number_ = strip;
    Columns columns{int64_t{0}, width};
    if (!is_one_strip_) {
      const Expr usual =
          code_.let("strip_width", loop::ceil_div(width, strips * SlidingTile::max_windows) * SlidingTile::max_windows);
      columns = inside(simplify(strip * usual), usual, width);
    }
    for (size_t i = links_.size(); i-- > 0;) {
      const BandLayer& layer = layers_[i];
      Link& link = links_[i];
      link.result = link.input = columns;
      link.margin = int64_t{0};
      const Expr is_narrow = columns.count < least_band_columns && columns.count == layer.result().dim(2);
      const Expr joined = loop::floor_div(joined_pixels, loop::clamp(columns.count, 1, least_band_columns));
      link.rows_in_run = link.may_join_rows ? code_.let("rows_in_run", loop::select(is_narrow, joined, 1)) : int64_t{1};
      if (!layer.across.is_identity()) {
        const Expr left = code_.let("left", simplify(layer.across.source(columns.first, 0)));
        columns = link.input = inside(left, layer.columns_under(columns.count), layer.across.input);
        link.margin = code_.let("margin", simplify(columns.first - left));
      }
      if (link.lines > 1) link.next_row = code_.local("next_row", int64_t{0});
      if (link.queue_offset) {
        link.first_queued = code_.local("first_queued", int64_t{0});
        link.end_queued = code_.local("end_queued", int64_t{0});
      }
      if (link.lines > 0 && !layer.reads_only_its_pixels()) write_padding(layer, link);
    }
  }

  /// Those of `count` columns from `first` that lie within the image.
  Columns inside(const Expr& first, const Expr& count, const Dim& width) const {
    const Expr begin = code_.let("first_column", simplify(loop::max(first, 0)));
    return {begin, code_.let("columns", simplify(loop::max(loop::min(first + count, width) - begin, 0)))};
  }

  loop::Buffer line_of(const Link& link, const Expr& number) const {
    return {code_.let("line", memory_.advanced(simplify(number * link.line_floats + link.offset)).pointer)};
  }

  /// No row overwrites these pixels, so once is enough for a band.
  void write_padding(const BandLayer& layer, const Link& link) {
    const Expr end = code_.let("end", simplify(layer.columns_read(link.result.count)));
    code_.repeat("number", link.lines + (layer.down.is_padded() ? 1 : 0), [&](const Expr& number) {
      const loop::Buffer line = line_of(link, number);
      // Whole vectors may run on into the pixels between the margins, which come later, or into the spare cache line.
      const auto pad = [&](const Expr& first, const Expr& last) {
        code_.range("at", first * layer.channels(), last * layer.channels(), kernel_.lanes(), [&](const Expr& at) {
          code_.store(line, loop::ramp(at, 1, kernel_.lanes()), link.writer->padding());
        });
      };
      pad(int64_t{0}, loop::select(number < link.lines, loop::min(link.margin, end), end));
      pad(link.margin + link.input.count, end);
    });
  }

  /// One after the other into `output`, which the last layer does without.
  void write_rows(size_t i, const Expr& first, const Expr& count, const loop::Buffer* output) {
    const Link& link = links_[i];
    const Columns& columns = link.result;
    const Expr step = count.is(1) ? count : link.rows_in_run;
    code_.repeat("run", loop::ceil_div(count, step), [&](const Expr& number) {
      const Expr row = code_.let("row", first + number * step);
      const Expr rows = step.is(1) ? step : code_.let("rows", loop::min(count - number * step, step));
      const auto [image, row_in_image] = locate(row, layers_[i].result());
      const WindowLines input = link.lines == 0      ? lines_in_memory(image, row_in_image)
                                : link.may_join_rows ? fill_run(i, row, rows)
                                                     : fill_lines(i, image, row_in_image);
      const PixelRun run{image, row_in_image, columns.first, code_.let("pixels", rows * columns.count)};
      if (output == nullptr) {
        link.writer->write(run, input, nullptr);
        if (row_sums_) row_sums_->add_run(row, strip_number_, columns.first, columns.count);
        return;
      }
      const loop::Buffer pixels{
          code_.let("output", output->advanced(number * step * columns.count * layers_[i].features()).pointer)};
      link.writer->write(run, input, &pixels);
    });
  }

  std::pair<Expr, Expr> locate(const Expr& row, Value images) const {
    if (images.dim(0).is(1)) return {int64_t{0}, row};
    const Expr image = code_.let("image", loop::floor_div(row, images.dim(1)));
    return {image, code_.let("row_in_image", row - image * images.dim(1))};
  }

  WindowLines one_line(const loop::Buffer& line, const Expr& pixel_stride) const {
    const loop::Buffer starts = code_.stack_buffer("starts", DType::Handle, 1);
    code_.store(starts, 0, line.pointer);
    return {starts, pixel_stride};
  }

  WindowLines lines_in_memory(const Expr& image, const Expr& row) const {
    const std::vector<Expr>& strides = in_memory_->strides;
    const Expr offset = image * strides[0] + row * strides[1] + links_[0].input.first * strides[2];
    return one_line(in_memory_->origin.advanced(simplify(offset)), strides[2]);
  }

  /// Brings the input of a pointwise layer's run into its line.
  WindowLines fill_run(size_t i, const Expr& first_row, const Expr& rows) {
    const loop::Buffer line = line_of(links_[i], int64_t{0});
    write_input(i, first_row, rows, line);
    return one_line(line, layers_[i].channels());
  }

  void write_input(size_t i, const Expr& first_row, const Expr& rows, const loop::Buffer& pixels) {
    if (i > 0) return write_rows(i - 1, first_row, rows, &pixels);
    code_.repeat("number", rows, [&](const Expr& number) {
      copy_row(first_row + number, pixels.advanced(number * links_[0].input.count * layers_[0].channels()));
    });
  }

  /// A lone row goes straight to `pixels`.
  void take_from_queue(size_t i, const Expr& row, const loop::Buffer& pixels) {
    const Link& link = links_[i];
    const Expr& rows_in_run = links_[i - 1].rows_in_run;
    const loop::Buffer queue = memory_.advanced(*link.queue_offset);
    code_.when(row >= link.end_queued, [&] {
      const Expr rows = code_.let("rows", loop::min(rows_of(layers_[i].input()) - row, rows_in_run));
      write_input(i, row, rows, {code_.let("run", loop::select(rows_in_run > 1, queue.pointer, pixels.pointer))});
      code_.assign(link.first_queued, row);
      code_.assign(link.end_queued, row + rows);
    });
    code_.when(rows_in_run > 1, [&] {
      const Expr floats = link.input.count * layers_[i].channels();
      const loop::Buffer queued{code_.let("queued", queue.advanced((row - link.first_queued) * floats).pointer)};
      for_each_vector(code_, 0, floats, kernel_.lanes(), [&](const Lanes& lanes) {
        code_.store(pixels, lanes.positions(), queued.load(lanes.positions(), lanes.mask), lanes.mask);
      });
    });
  }

  /// Brings the rows under a layer's window into its line buffer.
  WindowLines fill_lines(size_t i, const Expr& image, const Expr& row) {
    const BandLayer& layer = layers_[i];
    const Link& link = links_[i];
    const ops::WindowAxis& down = layer.down;
    const Expr earlier = code_.let("earlier_rows", image * down.input);
    const Expr top = code_.let("top", simplify(down.source(row, 0)));
    const auto fill_line = [&](const Expr& input_row) {
      const loop::Buffer line = line_of(link, input_row % link.lines);
      const loop::Buffer pixels{code_.let("pixels", line.advanced(link.margin * layer.channels()).pointer)};
      link.queue_offset ? take_from_queue(i, input_row, pixels) : write_input(i, input_row, int64_t{1}, pixels);
    };
    if (link.lines > 1) {
      const Expr begin = code_.let("begin", loop::max(loop::max(link.next_row, earlier + loop::max(top, 0)), 0));
      const Expr end = code_.let("end", earlier + loop::min(top + link.lines, down.input));
      code_.range("row", begin, end, 1, fill_line);
      code_.assign(link.next_row, end);
    } else {
      code_.when(!down.is_padded() || is_within(top, down.input), [&] { fill_line(earlier + top); });
    }

    const int64_t taps = *down.taps.integer();
    const loop::Buffer starts = code_.stack_buffer("starts", DType::Handle, taps);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Expr input_row = top + tap * down.dilation;
      const Expr is_inside = !down.is_padded() || is_within(input_row, down.input);
      const Expr number = loop::select(is_inside, (earlier + input_row) % link.lines, link.lines);
      code_.store(starts, tap, line_of(link, number).pointer);
    }
    return {starts, layer.channels()};
  }

  /// The first layer's input is read in order, whatever its layout, and with any elementwise work that is in the chain.
  void copy_row(const Expr& row, const loop::Buffer& pixels) {
    const Columns& columns = links_[0].input;
    const TensorType type{DType::F32, {columns.count, layers_[0].channels()}};
    const std::pair<Expr, Expr> place = locate(row, layers_[0].input());
    const auto element = [&](const Index& at) {
      return source_({place.first, place.second, simplify(columns.first + at[0]), at[1]});
    };
    fill(kernel_, {type, code_.let("pixels", pixels.pointer)}, {type, element});
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const std::vector<BandLayer> layers_;
  const Operand source_;
  const int64_t strip_;
  const bool is_one_strip_;
  std::optional<Strided> in_memory_;  // If the first layer needs no line buffer.
  std::vector<Link> links_;
  int64_t scratch_floats_ = 0;
  std::optional<RowSums> row_sums_;
  // Of the task being written.
  loop::Buffer memory_;
  Expr strip_number_;
};

Generator::Write plan_bands(const KernelWriter& kernel) {
  std::vector<BandLayer> layers;
  for (const Stage& stage : kernel.group.stages) {
    if (const std::optional<BandLayer> layer = BandLayer::of(stage)) layers.push_back(*layer);
  }
  if (layers.empty() || kernel.group.stages.size() == 1) return nullptr;
  return [layers](KernelWriter& writer) { BandTiler(writer, layers).write(); };
}

}  // namespace

const Generator bands_generator{"bands", plan_bands};

}  // namespace ferrule::cpu
