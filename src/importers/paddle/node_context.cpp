#include "importers/paddle/node_context.h"

#include <algorithm>

#include "importers/common/idioms.h"
#include "importers/paddle/block_importer.h"
#include "loop/simplify.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

constexpr int64_t max_list_length = 1 << 16;

Error missing(Words names) { return model_error("it needs \"{}\"", split(names).back()); }

Slots slots_by_position(const Names& operands, Words slot_names) {
  Slots slots;
  const std::vector<std::string_view> names = split(slot_names);
  for (size_t i = 0; i < std::min(names.size(), operands.size()); ++i) {
    if (names[i].ends_with('*')) {
      slots.emplace(names[i].substr(0, names[i].size() - 1), Names(operands.begin() + i, operands.end()));
    } else if (!operands[i].empty()) {
      slots.emplace(names[i], Names{operands[i]});
    }
  }
  return slots;
}

}  // namespace

std::vector<std::string_view> split(Words words) {
  std::vector<std::string_view> parts;
  while (!words.empty()) {
    parts.push_back(words.substr(0, words.find(' ')));
    words.remove_prefix(std::min(parts.back().size() + 1, words.size()));
  }
  return parts;
}

std::vector<Dim> sizes_in(Value x, loop::Interval bounds) {
  if (const auto count = product(x.shape()).integer(); count > max_list_length) {
    throw unsupported_error("it has a list of {} sizes, and the limit is {}", *count, max_list_length);
  }
  // Slices are written with the limits of int64 for "to the end".
  if (bounds.min == signed_sizes.min && !x.contents()) {
    x = ops::clamp(ops::cast(x, DType::I64), signed_sizes.min, signed_sizes.max);
  }
  std::vector<Dim> sizes = ops::read_sizes(x, bounds);
  for (Dim& size : sizes) size = idioms::without_narrowing(size);
  return sizes;
}

NodeContext::NodeContext(BlockImporter& importer, const Operation& operation, Words operands)
    : importer_(importer),
      operation_(operation),
      inputs_(format() == Format::Json ? slots_by_position(operation.inputs.at(""), operands) : operation.inputs) {}

GraphBuilder& NodeContext::graph() const { return importer_.graph(); }
Format NodeContext::format() const { return importer_.format(); }

const Names& NodeContext::slot(std::string_view name) const {
  static const Names nothing;
  const auto found = inputs_.find(name);
  return found == inputs_.end() ? nothing : found->second;
}

Item NodeContext::variable(const std::string& name) const {
  const Items* found = importer_.find(name);
  return found != nullptr && found->size() == 1 ? found->front() : Item();
}

bool NodeContext::is_placeholder(const std::string& name) const {
  return importer_.is_placeholder(variable(name).value);
}

std::optional<int64_t> NodeContext::seed() const {
  return integer("seed", 0) != 0 ? integer("seed") : importer_.seed();
}

Items NodeContext::items(Words names) const {
  Items items;
  for (const std::string& name : slot(first_of(names)))
    std::ranges::copy(importer_.look_up(name), std::back_inserter(items));
  return items;
}

Item NodeContext::item(Words names) const {
  const Items all = items(names);
  return all.size() == 1 ? all.front() : input(names);
}

Values NodeContext::tensors(std::string_view slot_name) const {
  Values values;
  for (const std::string& name : slot(slot_name)) {
    for (const Item& item : importer_.look_up(name)) {
      if (!item.is_tensor()) throw unsupported_error("\"{}\" is a tensor array, where it takes a tensor", name);
      values.push_back(item.value);
    }
  }
  return values;
}

std::string_view NodeContext::first_of(Words names) const {
  for (const std::string_view name : split(names)) {
    if (!slot(name).empty()) return name;
    const auto found = operation_.attributes.find(name);
    if (found != operation_.attributes.end() && !(found->second.numbers.empty() && found->second.text.empty())) {
      return name;
    }
  }
  return {};
}

Value NodeContext::optional_input(Words names) const {
  const Values values = tensors(first_of(names));
  if (values.size() > 1) throw model_error("\"{}\" must be one tensor, not {}", first_of(names), values.size());
  return values.empty() ? Value() : values.front();
}

Value NodeContext::input(Words names) const {
  if (const Value value = optional_input(names)) return value;
  throw missing(names);
}

Values NodeContext::inputs(Words names) const {
  Values values = tensors(first_of(names));
  if (values.empty()) throw missing(names);
  return values;
}

Value NodeContext::scalar(Words names, DType dtype, std::optional<double> fallback) const {
  if (const Value value = optional_input(names)) return ops::cast(ops::reshape(value, {}), dtype);
  const std::optional<Scalar> given = number(names, !fallback);
  return ops::constant(graph(), Tensor::filled({}, given ? given->cast(dtype) : Scalar::of_real(dtype, *fallback)));
}

std::vector<Dim> NodeContext::sizes(Words names, loop::Interval bounds) const {
  const Values parts = tensors(first_of(names));
  std::vector<Dim> sizes = parts.empty() ? to_shape(integers(names)) : Shape();
  for (const Value part : parts) std::ranges::copy(sizes_in(part, bounds), std::back_inserter(sizes));
  for (Dim& size : sizes) {
    const std::optional<int64_t> known = size.integer();
    if (!known || (bounds.min <= *known && *known <= bounds.max)) continue;
    if (bounds.min != signed_sizes.min) {
      throw model_error("\"{}\" holds {}, and its entries must be from {} to {}", first_of(names), *known, bounds.min,
                        bounds.max);
    }
    size = loop::simplify(std::clamp(*known, bounds.min, bounds.max));
  }
  return sizes;
}

Dim NodeContext::size(Words names, loop::Interval bounds) const {
  const std::vector<Dim> list = sizes(names, bounds);
  if (list.size() != 1) throw model_error("\"{}\" must be one number, not {}", split(names).back(), list.size());
  return list.front();
}

std::vector<Scalar> NodeContext::numbers(Words names) const {
  const std::string_view name = first_of(names);
  if (name.empty()) return {};
  if (slot(name).empty()) return operation_.attributes.find(name)->second.numbers;
  std::vector<Scalar> numbers;
  for (const Value part : tensors(name)) {
    const Tensor& known = part.constant();
    if (!known && !product(part.shape()).is(0)) {
      throw unsupported_error("\"{}\" must be known when compiling, but is computed at run time", name)
          .with_help("export the model with a constant there");
    }
    for (int64_t i = 0; i < known.size(); ++i) numbers.push_back(known.at(i));
  }
  return numbers;
}

std::vector<int64_t> NodeContext::integers(Words names) const {
  std::vector<int64_t> integers;
  for (const Scalar number : numbers(names)) integers.push_back(number.integer());
  return integers;
}

Value NodeContext::vector(Words names, DType dtype) const {
  const std::vector<Scalar> list = numbers(names);
  const Tensor tensor = Tensor::allocate(dtype, {std::ssize(list)});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, list[i]);
  return ops::constant(graph(), tensor);
}

std::optional<Scalar> NodeContext::number(Words names, bool is_required) const {
  const std::vector<Scalar> list = numbers(names);
  if (list.size() > 1) throw model_error("\"{}\" must be one number, not {}", first_of(names), list.size());
  if (list.empty() && is_required) throw missing(names);
  return list.empty() ? std::nullopt : std::optional(list.front());
}

int64_t NodeContext::integer(Words names, std::optional<int64_t> fallback) const {
  const std::optional<Scalar> given = number(names, !fallback);
  return given ? given->integer() : *fallback;
}

double NodeContext::real(Words names, std::optional<double> fallback) const {
  const std::optional<Scalar> given = number(names, !fallback);
  return given ? given->real() : *fallback;
}

std::string NodeContext::text(Words names) const {
  const auto found = operation_.attributes.find(first_of(names));
  return found == operation_.attributes.end() ? "" : found->second.text;
}

std::string NodeContext::choice(Words names, Words choices) const {
  const std::vector<std::string_view> allowed = split(choices);
  std::string chosen = has(names) ? text(names) : std::string(allowed.front());
  if (std::ranges::count(allowed, chosen) > 0) return chosen;
  throw unsupported_error("its \"{}\" is \"{}\", and must be one of: {}", first_of(names), chosen, choices);
}

DType NodeContext::dtype(Words names, std::optional<DType> fallback) const {
  const std::string name = text(names);
  const bool is_open = name.empty() ? integer(names, -1) == -1 : name.starts_with("Undefined");
  if (!is_open) return name.empty() ? element_type(integer(names)) : element_type(name);
  if (!fallback) throw missing(names);
  return *fallback;
}

const Block& NodeContext::block(size_t position) const {
  if (position >= operation_.blocks.size()) throw model_error("it needs {} blocks", position + 1);
  return operation_.blocks[position];
}

Items NodeContext::import_block(size_t position, const Names& arguments, const Items& values,
                                const Names& results) const {
  return importer_.import_block(block(position), arguments, values, results);
}

}  // namespace ferrule::paddle
