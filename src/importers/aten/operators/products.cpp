// Matrix products and distances. Under autocast a factor may be wider than the result, so each is converted first.
#include <algorithm>

#include "importers/aten/operators/shared.h"
#include "importers/common/indexing.h"
#include "ops/indexing.h"
#include "ops/matmul.h"

namespace ferrule::aten {
namespace {

using namespace ops;

Value factor(Call node, NodeContext::Key key) { return node.tensor(key, node.result_dtype()); }

Value convert_linear(Call node) {
  const Value x = factor(node, "input");
  const Value weight = factor(node, "weight");
  const Value bias = node.has("bias") ? factor(node, "bias") : Value();
  if (x.rank() == 0) throw model_error("the input is a scalar");
  const std::string rows = std::string("abcdefghijklmnopqrstuvwxyzABCDEF").substr(0, x.rank() - 1);
  const std::string features = weight.rank() == 1 ? "" : "N";
  const Subscripts subscripts{rows + "K", features + "K", rows + features};
  if (!bias || (weight.rank() == 2 && same(bias.shape(), {weight.dim(0)})))
    return contract(subscripts, x, weight, bias);
  return contract(subscripts, x, weight) + bias;
}

/// beta * self + alpha * product. With a beta of 0, not even NaN in `self` counts.
Value convert_add_product(Call node) {
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Value addend = factor(node, 0);
  const Value left = factor(node, 1);
  const Value right = factor(node, 2);
  if (alpha == 1 && beta == 1 && right.rank() == 2 && same(addend.shape(), {right.dim(1)})) {
    return contract("mk,kn->mn", left, right, addend);
  }
  const auto times = [](Value x, double number) { return number == 1 ? widened(x) : widened(x) * number; };
  const Value scaled = times(matmul(left, right), alpha);
  return beta == 0 ? scaled : scaled + times(addend, beta);
}

Value convert_einsum(Call node) {
  Values operands = node.tensors("tensors");
  if (operands.empty() || std::ranges::count(operands, Value()) > 0) throw model_error("it needs a list of tensors");
  // A lone operand keeps its type, since a write through the view passes positions here.
  if (operands.size() > 1) {
    for (Value& operand : operands) operand = cast(operand, node.result_dtype());
  }
  return idioms::einsum(node.text("equation"), operands);
}

/// With one operand and nothing summed, as in "ii->i", the result is a view.
bool einsum_gives_view(Call node) {
  if (node.tensors("tensors").size() != 1) return false;
  const std::string equation = node.text("equation");
  const size_t arrow = equation.find("->");
  return std::ranges::all_of(equation.substr(0, arrow), [&](char letter) {
    if (arrow != std::string::npos) return letter == ' ' || equation.find(letter, arrow) != std::string::npos;
    return letter == ' ' || letter == '.' || std::ranges::count(equation, letter) == 1;
  });
}

/// Between each row of `a` and each row of `b`.
Value distances(Value a, Value b, double order) {
  return squeeze(vector_norm(unsqueeze(a, {-2}) - unsqueeze(b, {-3}), order, {-1}), {-1});
}

Value convert_pdist(Call node) {
  const Value x = promoted(node);
  require_rank(x, 2, "the input");
  const Value rows = iota(node.graph(), x.dim(0));
  const Dim count = loop::simplify(loop::floor_div(x.dim(0) * (x.dim(0) - 1), 2));
  const Value pairs = idioms::non_zero(unsqueeze(rows, {1}) < rows, count);
  const Value differences = gather(x, entry(pairs, 0, int64_t{0}), 0) - gather(x, entry(pairs, 0, int64_t{1}), 0);
  return squeeze(vector_norm(differences, node.real("p", 2), {1}), {1});
}

}  // namespace

void add_product_converters(ConverterTable& table) {
  table.add("linear", convert_linear);
  table.add("matmul mm bmm mv dot", [](Call node) { return matmul(factor(node, 0), factor(node, 1)); });
  table.add("addmm baddbmm", convert_add_product);
  table.add("outer", [](Call node) { return unsqueeze(promoted(node, 0), {1}) * promoted(node, 1); });
  table.add("einsum", {.convert = convert_einsum, .gives_view = einsum_gives_view});
  table.add("cdist _cdist_forward",
            [](Call node) { return distances(promoted(node, 0), promoted(node, 1), node.real("p", 2)); });
  table.add("_pdist_forward", convert_pdist);
}

}  // namespace ferrule::aten
