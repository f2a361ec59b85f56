#include "ops/matmul.h"

#include <algorithm>
#include <map>

#include "graph/define_op.h"
#include "ops/broadcast.h"
#include "ops/index_maps.h"
#include "ops/products.h"

namespace ferrule::ops {
namespace {

constexpr std::string_view alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

Index pick(std::string_view letters, const std::map<char, loop::Expr>& by_letter) {
  Index picked;
  for (const char letter : letters) picked.push_back(by_letter.at(letter));
  return picked;
}

/// One side of a NumPy matmul, fitted to the common leading axes. Those it only has size 1 for are left out.
struct Side {
  Value value;
  std::string batch_letters;
};

Side fit_to_batch(Value x, const Shape& batch, const Shape& other_batch) {
  const int64_t own_rank = std::max<int64_t>(x.rank() - 2, 0);
  const int64_t leading = std::ssize(batch) - own_rank;
  Shape kept;
  Shape expanded;
  std::string letters;
  for (int64_t axis = 0; axis < own_rank; ++axis) {
    const int64_t from_end = own_rank - axis;
    const bool other_has_it = from_end <= std::ssize(other_batch) && !other_batch.end()[-from_end].is(1);
    if (x.dim(axis).is(1) && other_has_it) continue;
    kept.push_back(x.dim(axis));
    expanded.push_back(batch[leading + axis]);
    letters += alphabet[leading + axis];
  }
  kept.insert(kept.end(), x.shape().begin() + own_rank, x.shape().end());
  expanded.insert(expanded.end(), x.shape().begin() + own_rank, x.shape().end());
  return {broadcast(reshape(x, kept), expanded), letters};
}

}  // namespace

Subscripts Subscripts::parse(std::string_view equation) {
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->", comma);
  if (arrow == std::string_view::npos) throw model_error("\"{}\" is not of the form \"ab,bc->ac\"", equation);
  const Subscripts parts{std::string(equation.substr(0, comma)),
                         std::string(equation.substr(comma + 1, arrow - comma - 1)),
                         std::string(equation.substr(arrow + 2))};
  for (const char letter : parts.lhs + parts.rhs + parts.result) {
    const int places = has_letter(parts.lhs, letter) + has_letter(parts.rhs, letter) + has_letter(parts.result, letter);
    if (!has_letter(alphabet, letter) || places < 2 || std::ranges::count(equation, letter) != places) {
      throw model_error("in \"{}\", each letter must appear once in two or three of the parts", equation);
    }
  }
  return parts;
}

std::string Subscripts::equation() const {
  std::string seen;
  const auto renamed = [&](std::string letters) {
    for (char& letter : letters) {
      if (!has_letter(seen, letter)) seen += letter;
      letter = alphabet.at(seen.find(letter));
    }
    return letters;
  };
  std::string text = renamed(lhs) + ",";
  text += renamed(rhs) + "->";
  return text + renamed(result);
}

std::string Subscripts::contracted() const {
  std::string letters = lhs;
  std::erase_if(letters, [&](char letter) { return has_letter(result, letter); });
  return letters;
}

std::optional<int64_t> Subscripts::feature_axis() const {
  if (result.empty() || has_letter(lhs, result.back())) return std::nullopt;
  return rhs.find(result.back());
}

TensorType MatMul::infer(Inference& inference, const TensorType& lhs, const TensorType& rhs,
                         const std::optional<TensorType>& bias) const {
  const Subscripts letters = Subscripts::parse(equation);
  FactorTypes::parse(compute);
  if (!is_float(lhs.dtype) && !is_integer(lhs.dtype)) throw model_error("it takes numbers, not {}", to_string(lhs));
  inference.require_dtype(rhs, lhs.dtype, "the right operand");
  inference.require_rank(lhs, std::ssize(letters.lhs), "the left operand");
  inference.require_rank(rhs, std::ssize(letters.rhs), "the right operand");

  std::map<char, Dim> sizes;
  for (int64_t axis = 0; axis < lhs.rank(); ++axis) sizes[letters.lhs[axis]] = lhs.shape[axis];
  for (int64_t axis = 0; axis < rhs.rank(); ++axis) {
    const char letter = letters.rhs[axis];
    Dim& size = sizes.emplace(letter, rhs.shape[axis]).first->second;
    size = inference.require_equal(size, rhs.shape[axis],
                                   has_letter(letters.result, letter) ? "batch size" : "inner size");
  }
  const TensorType result{lhs.dtype, pick(letters.result, sizes)};
  if (bias) {
    inference.require_dtype(*bias, lhs.dtype, "the bias");
    inference.require_rank(*bias, 1, "the bias");
    inference.require_equal(result.dim(-1), bias->dim(0), "column count");
  }
  return result;
}

Formula MatMul::lower(const Index& at, const Operand& lhs, const Operand& rhs,
                      const std::optional<Operand>& bias) const {
  const Subscripts letters = Subscripts::parse(equation);
  std::map<char, loop::Expr> position;
  for (size_t axis = 0; axis < at.size(); ++axis) position[letters.result[axis]] = at[axis];
  std::vector<ReductionAxis> inner;
  for (const char letter : letters.contracted()) {
    position[letter] = inner.emplace_back(ReductionAxis::over(lhs.shape[letters.lhs.find(letter)])).variable;
  }

  const DType wide = accumulator_for(lhs.dtype);
  Formula sum(loop::Operation::Add, std::move(inner),
              loop::cast(wide, lhs(pick(letters.lhs, position))) * loop::cast(wide, rhs(pick(letters.rhs, position))));
  if (bias) sum.initial = loop::cast(wide, (*bias)({at.back()}));
  return sum;
}

Value contract(const Subscripts& subscripts, Value lhs, Value rhs, Value bias) {
  return add_node(MatMul{subscripts.equation()}, bias ? Values{lhs, rhs, bias} : Values{lhs, rhs});
}

Value matmul(Value lhs, Value rhs) {
  if (lhs.rank() == 0 || rhs.rank() == 0) throw model_error("a scalar cannot be an operand of a matmul");
  const auto batch_of = [](Value x) {
    return Shape(x.shape().begin(), x.shape().end() - std::min<int64_t>(x.rank(), 2));
  };
  const Shape batch = broadcast_shape(batch_of(lhs), batch_of(rhs));
  const Side left = fit_to_batch(lhs, batch, batch_of(rhs));
  const Side right = fit_to_batch(rhs, batch, batch_of(lhs));
  const std::string rows = lhs.rank() > 1 ? "M" : "";
  const std::string columns = rhs.rank() > 1 ? "N" : "";
  return contract(Subscripts{left.batch_letters + rows + "K", right.batch_letters + "K" + columns,
                             std::string(alphabet.substr(0, batch.size())) + rows + columns},
                  left.value, right.value);
}

void add_matmul_ops(OpTable& table) { add_ops<MatMul>(table); }

}  // namespace ferrule::ops
