#include "ops/nn/fused_recurrent.h"

#include "graph/define_op.h"
#include "graph/procedure_writer.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "ops/nn/cell.h"

namespace ferrule::ops {
namespace {

using loop::Expr;

template <loop::Operation Function>
Expr applied(Expr x) {
  return loop::apply(Function, {std::move(x)});
}

/// A choice with no branch, which would keep a step's results from sharing their work. Of two like loads it makes one.
Expr either(const Expr& condition, const Expr& a, const Expr& b) {
  const bool are_loads = a.operation() == loop::Operation::Load && b.operation() == loop::Operation::Load;
  if (!are_loads || !loop::same(a.operand(1), b.operand(1))) return loop::select(condition, a, b);
  return loop::Buffer{loop::select(condition, a.operand(0), b.operand(0)), a.dtype()}[a.operand(1)];
}

}  // namespace

std::vector<int64_t> FusedRecurrent::products() const {
  return kind == "gru" && !resets_last ? std::vector<int64_t>{2, 1} : std::vector{gates_of(kind)};
}

TensorType FusedRecurrent::infer(Inference& inference, std::span<const TensorType> inputs) const {
  require_cell_kind(kind);
  if (reversed.empty() || inputs.size() != first_weights + products().size() + reversed.size()) {
    throw model_error("{} inputs do not fit {} directions", inputs.size(), reversed.size());
  }
  inference.require_rank(inputs.front(), 4, "the states");
  inference.require_rank(inputs.back(), 3, "the input");
  const Dim& steps = inputs.back().shape[0];
  const Dim& batch = inputs.front().shape[1];
  const int64_t hidden = inputs.front().shape[3].integer().value_or(0);
  if (hidden < 1 || hidden > max_hidden) throw model_error("a state must have a fixed size, from 1 to {}", max_hidden);

  const int64_t directions = std::ssize(reversed);
  const TensorType* next = inputs.data();
  const auto require_next = [&](DType dtype, const Shape& shape, std::string_view what) {
    inference.require_dtype(*next, dtype, what);
    inference.require_rank(*next, std::ssize(shape), what);
    for (size_t axis = 0; axis < shape.size(); ++axis) inference.require_equal(next->shape[axis], shape[axis], "size");
    ++next;
  };
  require_next(DType::F32, {states_of(kind), batch, directions, hidden}, "the states");
  require_next(DType::I64, {batch}, "the lengths");
  require_next(DType::F32, {directions, gates_of(kind) * hidden}, "the bias");
  for (const int64_t gates : products()) require_next(DType::F32, {directions, gates * hidden, hidden}, "the weights");
  for (int64_t i = 0; i < directions; ++i)
    require_next(DType::F32, {steps, batch, gates_of(kind) * hidden}, "the input");
  return {DType::F32, simplified({states_of(kind) + (keeps_outputs ? steps : int64_t{0}), batch, directions, hidden})};
}

// A row of the work holds the states, the left operand of a second product, and the gates.
int64_t FusedRecurrent::work_width(int64_t hidden) const { return (states_of(kind) + 1 + gates_of(kind)) * hidden; }

void FusedRecurrent::write_steps(loop::Builder& code, const Stored& result, std::span<const Operand> inputs,
                                 const Block& block) const {
  const Operand& initial = inputs[0];
  const Operand& lengths = inputs[1];
  const Operand& bias = inputs[2];
  const Dim& steps = inputs.back().dim(0);
  const int64_t hidden = *result.dim(3).integer();
  const int64_t state_count = states_of(kind);
  const Expr sequence = block.first_row + block.row;
  const auto index_of = [&](const Expr& slot) { return Index{slot, sequence, block.direction, block.column}; };
  const auto work = [&](int64_t part) {
    return block.work[block.row * work_width(hidden) + part * hidden + block.column];
  };
  const auto of_direction = [&](FunctionRef<Expr(size_t)> value) {
    Expr chosen = value(0);
    for (size_t i = 1; i < reversed.size(); ++i) chosen = either(block.direction == i, value(i), chosen);
    return chosen;
  };

  Cell<Expr> cell{kind, resets_last,
                  usual_activations<Expr>(kind, applied<loop::Operation::Sigmoid>, applied<loop::Operation::Tanh>)};
  cell.recur = [&](const Expr& state, int64_t first, int64_t count) {
    const bool is_second = first > 0;
    if (is_second) block.assign(std::array{Assignment{work(state_count), state}});
    block.multiply(is_second ? 1 : 0, block.work.advanced(is_second ? state_count * hidden : 0),
                   block.work.advanced((state_count + 1 + first) * hidden));
    std::vector<Expr> gates;
    for (int64_t gate = first; gate < first + count; ++gate) {
      gates.push_back(work(state_count + 1 + gate) + bias({block.direction, gate * hidden + block.column}));
    }
    return gates;
  };

  std::vector<Expr> states;
  std::vector<Assignment> starts;
  std::vector<Assignment> ends;
  for (int64_t i = 0; i < state_count; ++i) {
    starts.emplace_back(states.emplace_back(work(i)), initial(index_of(i)));
    ends.emplace_back(result(index_of(i)), states.back());
  }
  block.assign(starts);
  code.repeat("step", steps, [&](const Expr& step) {
    const Expr time =
        code.let("time", of_direction([&](size_t i) { return reversed[i] != 0 ? steps - 1 - step : step; }));
    std::vector<Expr> input;
    for (int64_t gate = 0; gate < gates_of(kind); ++gate) {
      const Index at{time, sequence, gate * hidden + block.column};
      input.push_back(of_direction([&](size_t i) { return inputs.last(reversed.size())[i](at); }));
    }
    block.prefetch(input);
    const std::vector<Expr> next = cell.step(input, states);
    const Expr is_inside = time < lengths({sequence});
    std::vector<Assignment> updates;
    for (int64_t i = 0; i < state_count; ++i)
      updates.emplace_back(states[i], loop::select(is_inside, next[i], states[i]));
    if (keeps_outputs)
      updates.emplace_back(result(index_of(state_count + time)), loop::select(is_inside, next[0], 0.0));
    block.assign(updates);
  });
  block.assign(ends);
}

void FusedRecurrent::emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> inputs) const {
  loop::Builder& code = writer.code;
  const int64_t hidden = *result.dim(3).integer();
  const Expr column = loop::index_variable("column", hidden);
  const auto assign = [&](std::span<const Assignment> assignments) {
    code.repeat("column", hidden, [&](const Expr& position) {
      const auto here = [&](const Expr& expr) { return loop::substitute(expr, {{column, position}}); };
      std::vector<Expr> values;
      for (const auto& [place, value] : assignments) values.push_back(code.let("value", here(value)));
      for (size_t i = 0; i < values.size(); ++i) {
        const Expr& place = assignments[i].first;
        code.store({place.operand(0), place.dtype()}, here(place.operand(1)), values[i]);
      }
    });
  };
  writer.for_each({result.dim(2), result.dim(1)}, {}, [&](const Index& at) {
    const auto multiply = [&](size_t product, const loop::Buffer& state, const loop::Buffer& gates) {
      const Operand& weights = inputs[first_weights + product];
      code.repeat("gate", weights.dim(1), [&](const Expr& gate) {
        const Expr sum = code.local("sum", loop::constant(DType::F64, 0));
        code.repeat("k", hidden, [&](const Expr& k) {
          code.assign(sum, sum + loop::cast(DType::F64, state[k]) * weights({at[0], gate, k}));
        });
        code.store(gates, gate, loop::cast(DType::F32, sum));
      });
    };
    const loop::Buffer work = code.stack_buffer("work", DType::F32, work_width(hidden));
    write_steps(code, result, inputs,
                {at[0], at[1], work, int64_t{0}, column, assign, multiply, [](std::span<const Expr>) {}});
  });
}

Value fused_recurrent(FusedRecurrent settings, Values inputs) {
  return add_node(std::move(settings), std::move(inputs));
}

void add_fused_recurrent_op(OpTable& table) { add_ops<FusedRecurrent>(table); }

}  // namespace ferrule::ops
