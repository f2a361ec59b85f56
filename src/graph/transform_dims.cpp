#include "graph/transform_dims.h"

namespace ferrule {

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
