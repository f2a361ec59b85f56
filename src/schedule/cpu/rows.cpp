// Softmax, the norms and their like. A row is walked once for each reduction, or pair of independent ones, and once
// more at the end. It stays in the first-level cache meanwhile.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "loop/simplify.h"
#include "ops/reduction.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/chain.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// Each reduction may keep a row, of any element type.
constexpr int64_t widest_in_floats = 2;
constexpr int64_t long_row = 4096;

bool is_reduce(const Node* node) { return node->op.as<ops::Reduce>() != nullptr; }

/// Whether keeping a value for the next walk beats computing it again.
bool is_worth_keeping(const Expr& value) {
  int loads = 0;
  loop::visit(value, [&](const Expr& part) { loads += part.operation() == loop::Operation::Load ? 1 : 0; });
  return loads > 1 || cycles_of(value) > 3;
}

Dim padded_length(const KernelWriter& kernel, Value value) {
  const int widest = most_interleaved * kernel.lanes();
  return loop::ceil_div(value.dim(-1), widest) * widest;
}

/// The floats of working memory that a row needs.
Dim room_for_row(const KernelWriter& kernel, const Stage& stage) {
  return widest_in_floats * padded_length(kernel, stage.root().output()) *
         std::ranges::count_if(stage.nodes, is_reduce);
}

class RowWriter {
 public:
  RowWriter(KernelWriter& kernel, const Stage& stage, Index row, loop::Buffer room, loop::Buffer result = {})
      : kernel_(kernel),
        code_(kernel.code),
        stage_(stage),
        value_(stage.root().output()),
        length_(value_.dim(-1)),
        lanes_(lanes_along(length_, kernel.lanes())),
        column_(loop::index_variable("column", length_)),
        at_(std::move(row)),
        room_(std::move(room)),
        spare_result_(std::move(result)) {
    at_.push_back(column_);
  }

  /// Hands the row to `store` a vector at a time.
  void write(FunctionRef<void(const Lanes&, const Expr&)> store) {
    hold_row_values(kernel_, stage_, {at_.begin(), at_.end() - 1}, [&](const Node& node) {
      if (!totals_.contains(&node)) walk(reductions_with(node));
      return totals_.at(&node);
    });
    const Expr element = kernel_.operand(value_)(at_);
    for_each_vector(code_, 0, length_, lanes_,
                    [&](const Lanes& vector) { store(vector, vectorise(element, {{}, column_, vector})); });
  }

 private:
  /// A reduction's terms, and where they are kept for later walks, if they are.
  struct Terms {
    Expr value;
    loop::Buffer kept;
    bool is_in_result = false;
  };

  /// `first`, and the next reduction too if that need not wait for it, as the two sums of a variance need not.
  std::vector<const Node*> reductions_with(const Node& first) const {
    const std::vector<const Node*>& nodes = stage_.nodes;
    std::set<int> waiting{first.output().id()};
    for (const Node* node : std::span(std::ranges::find(nodes, &first) + 1, nodes.end())) {
      const bool waits = std::ranges::any_of(node->inputs, [&](Value input) { return waiting.contains(input.id()); });
      if (is_reduce(node) && !waits && !totals_.contains(node)) return {&first, node};
      // A later value that is one number for the row is not yet held in a variable.
      if (waits || node->output().rank() == 0 || node->output().dim(-1).is(1)) waiting.insert(node->output().id());
    }
    return {&first};
  }

  Terms terms_of(Value input) {
    const Expr value = kernel_.operand(input)(at_);
    if (!kernel_.computes(input) || input.uses() == 1 || !is_worth_keeping(value)) return {value};
    const bool fits_result = spare_result_.pointer.defined() && spare_result_.dtype == input.dtype();
    const loop::Buffer kept{code_.let("kept", (fits_result ? std::exchange(spare_result_, {}) : room_).pointer),
                            input.dtype()};
    if (!fits_result) room_ = room_.advanced(widest_in_floats * padded_length(kernel_, value_));
    kernel_.define(input, [kept](const Index& at) { return kept[at.back()]; });
    return {value, kept, fits_result};
  }

  void walk(const std::vector<const Node*>& reductions) {
    std::vector<Terms> terms;
    std::vector<Combiner> combiners;
    int64_t cycles = 0;
    for (const Node* node : reductions) {
      const auto* reduce = node->op.as<ops::Reduce>();
      combiners.push_back({reduce->combine, reduce->accumulator(node->output().dtype())});
      cycles = std::max(cycles, cycles_of(terms.emplace_back(terms_of(node->inputs[0])).value));
    }
    RunReducer reducer(code_, combiners, interleaved_lanes(length_, kernel_.lanes(), terms.front().value), int64_t{1},
                       length_, cycles);
    reducer.add_run(0, length_, [&](size_t i, const Lanes& vector) {
      Expr elements = vectorise(terms[i].value, {{}, column_, vector});
      if (terms[i].kept.pointer.defined()) {
        elements = code_.let("term", elements);
        code_.store(terms[i].kept, vector.positions(), elements, terms[i].is_in_result ? vector.mask : Expr());
      }
      return loop::cast(combiners[i].dtype, elements);
    });
    for (size_t i = 0; i < reductions.size(); ++i)
      totals_[reductions[i]] = loop::cast(reductions[i]->output().dtype(), reducer.total(i));
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Stage& stage_;
  const Value value_;
  const Dim length_;
  const int lanes_;
  const Expr column_;
  Index at_;
  loop::Buffer room_;          // What is still free of it.
  loop::Buffer spare_result_;  // The row of the result, if terms may wait there and none do yet.
  std::map<const Node*, Expr> totals_;
};

void write_rows(KernelWriter& kernel) {
  const Shape& shape = kernel.result.shape;
  const int64_t cycles = std::ssize(kernel.stage.nodes) * loop::estimate(shape.back()) / kernel.lanes() + 64;
  spread(kernel, {shape.begin(), shape.end() - 1}, cycles, [&](const Index& row) {
    Index start = row;
    start.emplace_back(int64_t{0});
    // A second copy of a long row would crowd the first out of the cache.
    const bool is_long = loop::estimate(shape.back()) >= long_row;
    const loop::Buffer spare = is_long ? kernel.result.buffer().advanced(kernel.result.offset(start)) : loop::Buffer();
    RowWriter(kernel, kernel.stage, row, kernel.scratch(DType::F32, room_for_row(kernel, kernel.stage)), spare)
        .write([&](const Lanes& vector, const Expr& elements) {
          kernel.code.store(kernel.result.buffer(), vector.positions(kernel.result.offset(start)), elements,
                            vector.mask);
        });
  });
}

/// In a chain, each row of a box is overwritten with its result.
class RowsStage : public StageWriter {
 public:
  RowsStage(KernelWriter& kernel, const Stage& stage, Value input) : kernel_(kernel), stage_(stage), input_(input) {}

  Needs needs() const override { return {.scratch = room_for_row(kernel_, stage_)}; }
  void prepare(const Box& /*task*/, const loop::Buffer& scratch) override { room_ = scratch; }

  void write(const Box& box, const BoxBuffer* input, const BoxBuffer* /*output*/) override {
    loop::Builder& code = kernel_.code;
    code.repeat("row", box.rows, [&](const Expr& number) {
      const loop::Buffer elements = input->row(code, number);
      Index row(input_.rank() - 1);
      const Index position = unflatten(box.first_row + number, sizes_of(input_.shape(), box.row_axes));
      for (size_t i = 0; i < box.fixed.size(); ++i) row[box.fixed_axes[i]] = box.fixed[i];
      for (size_t i = 0; i < position.size(); ++i) row[box.row_axes[i]] = code.let("position", position[i]);
      kernel_.define(input_, [elements](const Index& at) { return elements[at.back()]; });
      RowWriter(kernel_, stage_, row, room_).write([&](const Lanes& vector, const Expr& results) {
        code.store(elements, vector.positions(), results);
      });
    });
  }

 private:
  KernelWriter& kernel_;
  const Stage& stage_;
  const Value input_;
  loop::Buffer room_;
};

}  // namespace

std::unique_ptr<StageWriter> rows_stage(KernelWriter& kernel, const Stage& stage, Value input) {
  return std::make_unique<RowsStage>(kernel, stage, input);
}

const Generator rows_generator{"rows", [](const KernelWriter& kernel) { return kernel.stage.kind == StageKind::Rows; },
                               write_rows};

}  // namespace ferrule::cpu
