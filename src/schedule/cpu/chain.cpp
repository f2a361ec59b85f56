#include "schedule/cpu/chain.h"

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// So many boxes pay for what a task prepares, such as the packed keys of an attention's head.
constexpr int64_t boxes_to_pay_for_preparing = 16;

class ChainTiler {
 public:
  explicit ChainTiler(KernelWriter& kernel) : kernel_(kernel), code_(kernel.code) {
    Value input;
    for (const Stage& stage : kernel.group.stages) {
      auto writer =
          stage.kind == StageKind::Rows ? rows_stage(kernel, stage, input) : matmul_stage(kernel, stage, !input);
      const StageWriter::Needs needs = writer->needs();
      links_.push_back({std::move(writer), needs});
      input = stage.root().output();
    }
  }

  void write() {
    int64_t row_cycles = 0;
    int64_t prepare_cycles = 0;
    for (const Link& link : links_) {
      row_cycles += link.needs.row_cycles;
      prepare_cycles += link.needs.prepare_cycles;
    }
    Box box = split_axes();
    const Dim rows = product(sizes_of(kernel_.result.shape, box.row_axes));
    const int64_t most_boxes = prepare_cycles > 0 ? boxes_to_pay_for_preparing : 1;
    const Expr boxes = code_.let("boxes", loop::simplify(loop::ceil_div(rows, rows_per_box)));
    const Expr parts = code_.let("parts", loop::ceil_div(boxes, most_boxes));
    const Expr part_boxes = code_.let("part_boxes", loop::ceil_div(boxes, loop::max(parts, 1)));
    Shape tasks = sizes_of(kernel_.result.shape, box.fixed_axes);
    tasks.push_back(parts);

    const int64_t task_rows = std::min(loop::estimate(rows), most_boxes * rows_per_box);
    spread(kernel_, tasks, prepare_cycles + row_cycles * task_rows, [&](const Index& task) {
      box.fixed.assign(task.begin(), task.end() - 1);
      box.first_row = int64_t{0};
      box.rows = rows_per_box;
      prepare(boxes_for(box));
      const Expr first = task.back() * part_boxes;
      code_.range("box", first, loop::min(first + part_boxes, boxes), 1, [&](const Expr& number) {
        box.first_row = code_.let("first_row", number * rows_per_box);
        box.rows = code_.let("rows", loop::min(rows - box.first_row, rows_per_box));
        write_stages(boxes_for(box));
      });
    });
  }

 private:
  struct Link {
    std::unique_ptr<StageWriter> writer;
    StageWriter::Needs needs;
    BoxBuffer output;
  };

  /// The box that each stage must compute for `box` of the result.
  std::vector<Box> boxes_for(const Box& box) const {
    std::vector<Box> boxes(links_.size(), box);
    for (size_t i = links_.size() - 1; i > 0; --i) boxes[i - 1] = links_[i].writer->input_for(boxes[i]);
    return boxes;
  }

  /// Rows run over each leading axis of the result that no stage needs fixed, in the order of the first stage's axes.
  Box split_axes() const {
    Axes axes = all_axes(kernel_.result.rank() - 1);
    const std::vector<Box> seen = boxes_for({.row_axes = axes});
    std::ranges::sort(axes, {}, [&](int64_t axis) { return seen.front().row_axes[axis]; });
    Box box;
    for (const int64_t axis : axes) {
      bool is_fixed = false;
      for (size_t i = 0; i < links_.size(); ++i) {
        is_fixed |= std::ranges::count(links_[i].needs.fixed_axes, seen[i].row_axes[axis]) > 0;
      }
      (is_fixed ? box.fixed_axes : box.row_axes).push_back(axis);
    }
    return box;
  }

  /// Shares out the thread's scratch memory, among the stages and the boxes between them, which are at their largest.
  void prepare(const std::vector<Box>& boxes) {
    Shape starts;
    Dim floats = 0;
    for (size_t i = 0; i < links_.size(); ++i) {
      Link& link = links_[i];
      starts.push_back(floats);
      floats = floats + link.needs.scratch;
      if (&link == &links_.back() || !link.needs.row_length.defined()) continue;
      // The extra cache line keeps the rows of a tile out of each other's cache sets.
      link.output.row_stride = loop::simplify(link.needs.row_length + cache_line_words);
      floats = floats + boxes[i].rows * link.output.row_stride;
    }
    const loop::Buffer memory = kernel_.scratch(DType::F32, floats);
    for (size_t i = 0; i < links_.size(); ++i) {
      Link& link = links_[i];
      link.writer->prepare(boxes[i], memory.advanced(starts[i]));
      if (!link.needs.row_length.defined()) {
        link.output = links_[i - 1].output;
      } else if (&link != &links_.back()) {
        link.output.memory = {code_.let("box", memory.advanced(starts[i] + link.needs.scratch).pointer)};
      }
    }
  }

  void write_stages(const std::vector<Box>& boxes) {
    for (size_t i = 0; i < links_.size(); ++i) {
      links_[i].writer->write(boxes[i], i > 0 ? &links_[i - 1].output : nullptr,
                              i + 1 < links_.size() ? &links_[i].output : nullptr);
    }
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  std::vector<Link> links_;
};

bool is_chain(const KernelWriter& kernel) { return kernel.group.stages.size() > 1; }
bool is_attention_chain(const KernelWriter& kernel) { return kernel.group.is_attention(); }
void write_chain(KernelWriter& kernel) { ChainTiler(kernel).write(); }

}  // namespace

// The two differ only in the name that a profile shows.
const Generator attention_generator{"attention", is_attention_chain, write_chain};
const Generator chain_generator{"chain", is_chain, write_chain};

}  // namespace ferrule::cpu
