#include "graph/inference.h"

#include "loop/printer.h"
#include "loop/simplify.h"

namespace ferrule {

void Inference::require(const loop::Expr& condition, std::string message, std::vector<Dim> values) {
  const loop::Expr settled = loop::simplify(condition);
  if (settled.is(1)) return;
  values = simplified(std::move(values));
  if (!settled.is(0)) return requirements.push_back({settled, std::move(message), std::move(values)});

  size_t position = 0;
  for (const Dim& value : values) {
    const std::string text = loop::to_string(value);
    position = message.find("{}", position);
    message.replace(position, 2, text);
    position += text.size();
  }
  throw Error(ErrorKind::Model, message);
}

Dim Inference::require_equal(const Dim& a, const Dim& b, std::string_view what) {
  if (loop::same(a, b)) return a;
  require(a == b, fmt::format("the operands differ in {}: {{}} and {{}}", what), {a, b});
  return b.integer() || (!a.integer() && b->weight < a->weight) ? b : a;
}

void Inference::require_dtype(const TensorType& type, DType expected, std::string_view what) const {
  if (type.dtype == expected) return;
  throw model_error("{} must be {}, not {}", what, long_name_of(expected), long_name_of(type.dtype));
}

void Inference::require_rank(const TensorType& type, int64_t expected, std::string_view what) const {
  if (type.rank() == expected) return;
  throw model_error("{} must have rank {}, but its shape is {}", what, expected, to_string(type.shape));
}

}  // namespace ferrule
