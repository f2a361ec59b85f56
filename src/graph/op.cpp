#include "graph/op.h"

#include <algorithm>
#include <bit>

#include "graph/builder.h"

namespace ferrule {

bool same(const Attribute& a, const Attribute& b) {
  if (a.index() != b.index()) return false;
  const auto equals_b = [&]<typename T>(const T& x) {
    const T& y = std::get<T>(b);
    if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y);
    } else if constexpr (std::is_same_v<T, Dim>) {
      return loop::same(x, y);
    } else if constexpr (std::is_same_v<T, Shape>) {
      return same(x, y);
    } else if constexpr (std::is_same_v<T, std::vector<TensorType>>) {
      return std::ranges::equal(x, y, [](const TensorType& p, const TensorType& q) { return same(p, q); });
    } else {
      return x == y;
    }
  };
  return std::visit(equals_b, a);
}

bool same(const Op& a, const Op& b) {
  const auto same_value = [](const NamedAttribute& x, const NamedAttribute& y) { return same(x.value, y.value); };
  return a.name() == b.name() && std::ranges::equal(a.attributes(), b.attributes(), same_value);
}

/// A composite's shape rule: decompose it on the side and see what comes out.
std::vector<TensorType> Op::Interface::infer(Inference& inference) const {
  GraphBuilder trial;
  Values stand_ins;
  for (const Value input : inference.inputs) stand_ins.push_back(trial.add_input("", input.type()));
  std::vector<TensorType> types;
  for (const Value result : decompose(stand_ins)) types.push_back(result.type());
  return types;
}

Formula Op::Interface::lower(const Index&, std::span<const Operand>) const {
  throw internal_error("{} has no formula", name());
}

void Op::Interface::emit(ProcedureWriter&, const Stored&, std::span<const Operand>) const {
  throw internal_error("{} is not a procedure", name());
}

Values Op::Interface::decompose(std::span<const Value>) const { throw internal_error("{} is a primitive", name()); }

Op transform_dims(const Op& op, FunctionRef<Dim(const Dim&)> change) {
  std::vector<Attribute> attributes;
  bool has_dims = false;
  const auto apply = [&](Dim& dim) {
    if (dim.defined()) dim = change(dim);
    has_dims = true;
  };
  for (auto& [name, value] : op.attributes()) {
    if (Dim* dim = std::get_if<Dim>(&value)) apply(*dim);
    if (Shape* shape = std::get_if<Shape>(&value)) {
      for (Dim& dim : *shape) apply(dim);
    }
    attributes.push_back(std::move(value));
  }
  return has_dims ? op.with(attributes) : op;
}

}  // namespace ferrule
