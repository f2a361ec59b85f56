#include "importers/onnx/node_context.h"

#include <fmt/format.h>

#include <algorithm>

#include "importers/common/idioms.h"
#include "importers/onnx/graph_importer.h"
#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/sources.h"

namespace ferrule::onnx {
namespace {

template <typename T>
const T& required(const T* value, std::string_view name) {
  if (value == nullptr) throw model_error("it needs the attribute \"{}\"", name);
  return *value;
}

template <typename T, typename Fallback>
Fallback or_else(const T* value, const std::optional<Fallback>& fallback, std::string_view name) {
  return value == nullptr && fallback ? *fallback : required(value, name);
}

}  // namespace

NodeContext::NodeContext(GraphImporter& importer, const GraphNode& node, Attributes attributes, Items inputs,
                         int64_t opset)
    : importer_(importer), node_(node), attributes_(std::move(attributes)), inputs_(std::move(inputs)), opset_(opset) {}

GraphBuilder& NodeContext::graph() const { return importer_.graph(); }
const ImportOptions& NodeContext::options() const { return importer_.options(); }

Value NodeContext::input(size_t position) const {
  const Value value = optional_input(position);
  if (!value) throw model_error("it needs an input at position {}", position);
  return value;
}

Value NodeContext::optional_input(size_t position) const {
  const Item found = item(position);
  if (found && !found.is_tensor()) throw model_error("its input \"{}\" must be a tensor", node_.inputs[position]);
  return found.value;
}

Values NodeContext::inputs() const {
  Values values{input(0)};
  for (size_t position = 1; position < input_count(); ++position) values.push_back(input(position));
  return values;
}

template <typename T>
const T* NodeContext::find(std::string_view name, std::string_view kind) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return nullptr;
  if (const T* value = std::get_if<T>(&found->second)) return value;
  throw model_error("its attribute \"{}\" must be {}", name, kind);
}

int64_t NodeContext::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return or_else(find<int64_t>(name, "an integer"), fallback, name);
}

double NodeContext::real(std::string_view name, std::optional<double> fallback) const {
  return or_else(find<float>(name, "a float"), fallback, name);
}

std::string NodeContext::text(std::string_view name, std::optional<std::string> fallback) const {
  return or_else(find<std::string>(name, "a string"), fallback, name);
}

std::string NodeContext::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  std::string chosen = text(name, std::string(*choices.begin()));
  if (std::ranges::count(choices, chosen) > 0) return chosen;
  throw model_error("its attribute \"{}\" is \"{}\", and must be one of: {}", name, chosen, fmt::join(choices, ", "));
}

DType NodeContext::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && integer(name, 0) == 0 ? *fallback : element_type(integer(name));
}

Tensor NodeContext::tensor(std::string_view name) const { return required(find<Tensor>(name, "a tensor"), name); }

const ValueInfo& NodeContext::type(std::string_view name) const {
  return required(find<ValueInfo>(name, "a type"), name);
}

const Graph& NodeContext::subgraph(std::string_view name) const {
  return *required(find<std::shared_ptr<const Graph>>(name, "a graph"), name);
}

std::vector<int64_t> NodeContext::integers(std::string_view name, std::vector<int64_t> fallback) const {
  return or_else(find<std::vector<int64_t>>(name, "a list of integers"), std::optional(std::move(fallback)), name);
}

std::vector<float> NodeContext::reals(std::string_view name, std::vector<float> fallback) const {
  return or_else(find<std::vector<float>>(name, "a list of floats"), std::optional(std::move(fallback)), name);
}

std::vector<std::string> NodeContext::texts(std::string_view name, std::vector<std::string> fallback) const {
  return or_else(find<std::vector<std::string>>(name, "a list of strings"), std::optional(std::move(fallback)), name);
}

Tensor NodeContext::known(Value value, std::string_view what) const {
  if (!value.constant()) importer_.specialisation().demand(value, what);
  return value.constant();
}

std::vector<int64_t> NodeContext::known_integers(Value value, std::string_view what) const {
  if (!is_integer(value.dtype())) throw model_error("{} must be integers, not {}", what, long_name_of(value.dtype()));
  const Tensor elements = known(value, what);
  std::vector<int64_t> integers(elements.size());
  for (int64_t i = 0; i < elements.size(); ++i) integers[i] = elements.at(i).integer();
  return integers;
}

int64_t NodeContext::known_size(const Dim& size, std::string_view what) const {
  const Dim simple = loop::simplify(size);
  if (const auto known = simple.integer()) return *known;
  importer_.specialisation().demand(simple, what);
}

std::vector<Dim> NodeContext::sizes(Value value, loop::Interval bounds) const {
  constexpr int64_t max_count = 1 << 16;
  const int64_t count = known_size(product(value.shape()), "the length of a list of sizes");
  if (count > max_count) throw unsupported_error("it has a list of {} sizes, and the limit is {}", count, max_count);
  std::vector<Dim> sizes = ops::read_sizes(value, bounds);
  for (Dim& size : sizes) {
    if (!value.contents() && !value.constant()) importer_.specialisation().add_symbol(size, value);
    size = idioms::without_narrowing(size);
    if (const auto known = size.integer(); known && (*known < bounds.min || *known > bounds.max)) {
      throw model_error("it has the number {} where one from {} to {} is expected", *known, bounds.min, bounds.max);
    }
  }
  return sizes;
}

Dim NodeContext::size(Value value, loop::Interval bounds) const {
  if (!product(value.shape()).is(1) && fixed_sizes(value.shape())) {
    throw model_error("it expects one number, not {}", to_string(value.type()));
  }
  return sizes(ops::reshape(value, {}), bounds).front();
}

bool NodeContext::is_never_negative(const Dim& number) const { return importer_.is_never_negative(number); }

Items NodeContext::all_as(const std::string& op, int64_t opset, Items inputs, Attributes attributes) const {
  const Converter* converter = builtin_converters().find("", op, opset);
  if (converter == nullptr) throw internal_error("{} has no converter for opset {}", op, opset);
  return (*converter)(NodeContext(importer_, node_, std::move(attributes), std::move(inputs), opset)).items;
}

Value NodeContext::as(const std::string& op, int64_t opset, const Values& inputs, Attributes attributes) const {
  return all_as(op, opset, {inputs.begin(), inputs.end()}, std::move(attributes)).front().value;
}

Items NodeContext::import_subgraph(const Graph& subgraph, Items arguments) const {
  return importer_.import_subgraph(subgraph, std::move(arguments));
}

}  // namespace ferrule::onnx
