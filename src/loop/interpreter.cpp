#include "loop/interpreter.h"

#include <array>
#include <bit>
#include <cstddef>
#include <map>
#include <unordered_map>

#include "loop/packed.h"

namespace ferrule::loop {
namespace {

using enum Operation;

using Lanes = std::vector<Scalar>;

std::byte* element_at(Scalar pointer, Scalar index, DType dtype) {
  return std::bit_cast<std::byte*>(pointer.bits() + index.bits() * bytes_of(dtype));
}

class Interpreter {
 public:
  void bind(const Expr& variable, Scalar value) { variables_[variable.get()].assign(1, value); }

  void run(const Block& block) {
    for (const Stmt& stmt : block) stmt.visit([this](const auto& kind) { execute(kind); });
  }

 private:
  void execute(const Let& let) { variables_[let.variable.get()] = lanes_of(let.value); }
  void execute(const Assign& assign) { variables_[assign.variable.get()] = lanes_of(assign.value); }
  void execute(const Prefetch& /*hint*/) {}
  void execute(const If& branch) { run(holds(branch.condition) ? branch.then_body : branch.else_body); }

  void execute(const Store& store) {
    const Scalar pointer = value_of(store.pointer);
    const Lanes indices = lanes_of(store.index);
    const Lanes values = lanes_of(store.value);
    const Lanes mask = store.mask.defined() ? lanes_of(store.mask) : Lanes();
    for (size_t i = 0; i < values.size(); ++i) {
      if (mask.empty() || mask[i].bits() != 0) values[i].store(element_at(pointer, indices[i], values[i].dtype()));
    }
  }

  void execute(const Allocate& allocate) {
    std::vector<std::byte>& memory = stack_[&allocate];
    memory.resize(allocate.bytes);
    bind(allocate.pointer, Scalar::from_bits(DType::Handle, std::bit_cast<uint64_t>(memory.data())));
  }

  void execute(const For& loop) {
    const int64_t end = value_of(loop.end).integer();
    for (int64_t i = value_of(loop.begin).integer(); i < end; i += loop.step) {
      bind(loop.variable, Scalar::of_integer(DType::I64, i));
      run(loop.body);
    }
  }

  void execute(const While& loop) {
    while (holds(loop.condition)) run(loop.body);
  }

  void execute(const Check& check) {
    if (holds(check.condition)) return;
    std::string message = check.message;
    size_t place = 0;
    for (const Expr& value : check.values) {
      place = message.find("{}", place);
      if (place != std::string::npos) message.replace(place, 2, std::to_string(value_of(value).integer()));
    }
    throw Error(check.kind, message);
  }

  static void execute(const Call& call) { throw internal_error("the interpreter cannot call {}", call.function); }
  static void execute(const CallService& call) { throw internal_error("the interpreter cannot call {}", call.service); }

  static void execute(const Barrier& /*barrier*/) { throw internal_error("the interpreter has only one thread"); }
  static void execute(const WarpProduct& /*product*/) { throw internal_error("the interpreter has only one thread"); }
  static void execute(const WarpShuffle& /*shuffle*/) { throw internal_error("the interpreter has only one thread"); }

  bool holds(const Expr& condition) { return value_of(condition).bits() != 0; }

  Scalar value_of(const Expr& expr) {
    known_.clear();
    return lane(expr, 0);
  }

  Lanes lanes_of(const Expr& expr) {
    known_.clear();
    Lanes values(expr.lanes());
    for (int i = 0; i < expr.lanes(); ++i) values[i] = lane(expr, i);
    return values;
  }

  /// A scalar has its value in every lane.
  Scalar lane(const Expr& expr, int index) {
    if (!expr.type().is_vector()) index = 0;
    // Remembering large parts keeps shared ones from being computed exponentially often.
    if (expr->weight < 48 && expr.operation() < SumLanes) return compute(expr, index);
    const std::pair key(expr.get(), index);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    return known_[key] = compute(expr, index);
  }

  Scalar compute(const Expr& expr, int index) {
    const auto operand = [&](size_t i) { return lane(expr.operand(i), index); };
    const DType dtype = expr.dtype();
    switch (expr.operation()) {
      case Constant: return *expr.constant();
      case Variable: return read(expr)[index];
      case Cast: return operand(0).cast(dtype);
      case Bitcast: return Scalar::from_bits(dtype, operand(0).bits());
      case IfThenElse: return operand(operand(0).bits() != 0 ? 1 : 2);
      case Load:
        if (expr->operands.size() > 2 && operand(2).bits() == 0) return Scalar::from_bits(dtype, 0);
        return Scalar::load(dtype, element_at(operand(0), operand(1), dtype));
      case Offset: return Scalar::from_bits(dtype, operand(0).bits() + operand(1).bits());
      case Ramp:
        return evaluate(
            Add, std::array{operand(0), evaluate(Mul, std::array{Scalar::of_integer(dtype, index), operand(1)})});
      case Splat: return operand(0);
      case Shuffle: {
        const auto [vector, position] = std::div(expr->lane_order[index], expr.operand(0).lanes());
        return lane(expr.operand(vector), position);
      }
      case Permute: return lane(expr.operand(0), static_cast<int>(operand(1).bits() % expr.operand(0).lanes()));
      case Repack: return repacked(expr.operand(0), dtype, index);
      case DotProduct: return lane(expansion_of(expr), index);
      case SumLanes: return combine(Add, expr.operand(0), 0, 1);
      case MinLanes: return combine(Min, expr.operand(0), 0, 1);
      case MaxLanes: return combine(Max, expr.operand(0), 0, 1);
      default: {
        std::array<Scalar, 3> values;
        for (size_t i = 0; i < expr->operands.size(); ++i) values[i] = operand(i);
        return evaluate(expr.operation(), std::span(values).first(expr->operands.size()));
      }
    }
  }

  Scalar repacked(const Expr& vector, DType dtype, int index) {
    const int from = bits_of(vector.dtype());
    const int first_bit = index * bits_of(dtype);
    if (from > bits_of(dtype))
      return Scalar::from_bits(dtype, lane(vector, first_bit / from).bits() >> first_bit % from);
    uint64_t bits = 0;
    for (int bit = 0; bit < bits_of(dtype); bit += from) {
      bits |= (lane(vector, (first_bit + bit) / from).bits() & ((uint64_t{1} << from) - 1)) << bit;
    }
    return Scalar::from_bits(dtype, bits);
  }

  const Expr& expansion_of(const Expr& dot_product) {
    Expr& expansion = expansions_[dot_product.get()];
    if (!expansion.defined()) expansion = expand_dot_product(dot_product);
    return expansion;
  }

  /// Lane `index` of what is left when halving has brought `vector` down to `width` lanes.
  Scalar combine(Operation operation, const Expr& vector, int index, int width) {
    if (width == vector.lanes()) return lane(vector, index);
    return evaluate(operation, std::array{combine(operation, vector, index, 2 * width),
                                          combine(operation, vector, index + width, 2 * width)});
  }

  const Lanes& read(const Expr& variable) const {
    const auto found = variables_.find(variable.get());
    if (found == variables_.end())
      throw internal_error("the variable '{}' is used before it is defined", variable->name);
    return found->second;
  }

  std::unordered_map<const ExprNode*, Lanes> variables_;
  std::unordered_map<const Allocate*, std::vector<std::byte>> stack_;
  std::map<std::pair<const ExprNode*, int>, Scalar> known_;
  std::unordered_map<const ExprNode*, Expr> expansions_;
};

}  // namespace

void interpret(const Function& function, std::span<const Scalar> arguments) {
  if (arguments.size() != function.parameters.size()) {
    throw internal_error("{} takes {} arguments, not {}", function.name, function.parameters.size(), arguments.size());
  }
  Interpreter interpreter;
  for (size_t i = 0; i < arguments.size(); ++i) {
    interpreter.bind(function.parameters[i], arguments[i].cast(function.parameters[i].dtype()));
  }
  interpreter.run(function.body);
}

}  // namespace ferrule::loop
