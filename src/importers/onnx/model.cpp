#include "importers/onnx/model.h"

#include <algorithm>
#include <array>

namespace ferrule::onnx {
namespace {

constexpr auto types_by_code = [] {
  using enum DType;
  // clang-format off
  return std::to_array<std::optional<DType>>({
      {}, F32, U8, I8, U16, I16, I32, I64, String, Bool, F16, F64, U32, U64, {}, {}, BF16,
      F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, U4, I4, F4E2M1, F8E8M0, U2, I2, F6E2M3, F6E3M2});
  // clang-format on
}();

}  // namespace

const Function* Model::function_for(const GraphNode& node) const {
  const auto found = functions.find({node.domain, node.op, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

const std::string& label_of(const GraphNode& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
}

std::string describe(const GraphNode& node) { return fmt::format("{} \"{}\"", node.op, label_of(node)); }

std::string qualified_op(const GraphNode& node) { return node.domain.empty() ? node.op : node.domain + "." + node.op; }

std::vector<const Graph*> subgraphs_in(const Attributes& attributes) {
  std::vector<const Graph*> subgraphs;
  for (const auto& [name, value] : attributes) {
    if (const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&value)) subgraphs.push_back(subgraph->get());
  }
  return subgraphs;
}

DType element_type(int64_t code) {
  if (code <= 0) throw model_error("{} is not an element type", code);
  if (code >= std::ssize(types_by_code)) throw unsupported_error("the element type {} is not known to Ferrule", code);
  if (const auto dtype = types_by_code[code]) return *dtype;
  throw unsupported_error("complex numbers are not supported");
}

int64_t element_code(DType dtype) {
  const auto* found = std::ranges::find(types_by_code, dtype);
  return found == types_by_code.end() ? 0 : found - types_by_code.begin();
}

}  // namespace ferrule::onnx
