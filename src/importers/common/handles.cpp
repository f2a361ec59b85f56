#include "importers/common/handles.h"

#include <algorithm>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/library.h"
#include "ops/sources.h"

namespace ferrule {
namespace {

/// Where a file declares no rank, code is compiled for each up to this.
constexpr size_t max_undeclared_rank = 5;
/// Past this a sequence is left to run time, so that a chain of insertions is not quadratic to import.
constexpr size_t max_listed_tensors = 4096;

void add_shape(std::vector<Shape>& shapes, const Shape& shape) {
  const auto place = std::ranges::lower_bound(shapes, shape.size(), {}, &Shape::size);
  if (place == shapes.end() || place->size() != shape.size()) {
    shapes.insert(place, shape);
    return;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!loop::same((*place)[axis], shape[axis])) (*place)[axis] = {};
  }
}

/// The place in a sequence whose tensors are listed, if the position is known. It may be at most the length
/// plus `last_from_end`.
std::optional<int64_t> known_place(const Item& sequence, const Dim& position, int64_t last_from_end) {
  if (!sequence.tensors || !position.integer()) return std::nullopt;
  const int64_t count = std::ssize(*sequence.tensors);
  const int64_t place = *position.integer();
  if (place < -count || place > count + last_from_end) {
    throw model_error("the position {} is out of range for a sequence of {} tensors", place, count);
  }
  return place < 0 ? place + count : place;
}

}  // namespace

ItemType type_of(const Item& item) {
  if (!item) throw model_error("a value that it needs is absent");
  return item.held ? *item.held : ItemType{item.value.dtype(), {item.value.shape()}};
}

ItemType declared_type(const DeclaredPort& port) {
  ItemType type{port.dtype, {}, port.is_sequence, port.is_optional, port.key_dtype};
  if (port.key_dtype) {
    type.shapes.emplace_back();
    return type;
  }
  if (!port.shape) {
    for (size_t rank = 0; rank <= max_undeclared_rank; ++rank) type.shapes.emplace_back(rank);
    return type;
  }
  Shape& shape = type.shapes.emplace_back();
  for (const DeclaredAxis& axis : *port.shape) shape.push_back(axis.size ? loop::simplify(*axis.size) : Dim());
  return type;
}

ItemType either(ItemType a, const ItemType& b) {
  if (a.is_sequence != b.is_sequence) throw model_error("a value is a sequence in one case and a tensor in another");
  if (a.key_dtype != b.key_dtype) throw model_error("a value is a map in one case, and another kind in another");
  if (a.shapes.empty() && !b.shapes.empty()) a.dtype = b.dtype;
  if (a.dtype != b.dtype && !b.shapes.empty()) {
    throw model_error("it mixes the element types {} and {}", long_name_of(a.dtype), long_name_of(b.dtype));
  }
  a.is_optional |= b.is_optional;
  for (const Shape& shape : b.shapes) add_shape(a.shapes, shape);
  return a;
}

ItemType outside(ItemType type, const ops::LocalSymbols& locals) {
  for (Shape& shape : type.shapes) {
    std::ranges::replace_if(shape, [&](const Dim& size) { return size.defined() && locals.occur_in(size); }, Dim());
  }
  return type;
}

bool same(const ItemType& a, const ItemType& b) {
  const auto same_shape = [](const Shape& x, const Shape& y) { return same(x, y); };
  return a.dtype == b.dtype && a.is_sequence == b.is_sequence && a.is_optional == b.is_optional &&
         a.key_dtype == b.key_dtype && std::ranges::equal(a.shapes, b.shapes, same_shape);
}

Value handle_of(GraphBuilder& graph, const Item& item) {
  if (item.tensors)
    return ops::call_library(graph, "library.sequence.construct", *item.tensors, {}, ops::handle_type());
  if (item.is_tensor()) return ops::call_library(graph, "library.value.detach", {item.value}, {}, ops::handle_type());
  return item.value;
}

Value carrier(GraphBuilder& graph, const Item& item, const ItemType& type) {
  return type.is_tensor() ? item.value : handle_of(graph, item);
}

Item carried_item(Value carrier, ItemType type) {
  Item item = carrier;
  if (!type.is_tensor()) item.held = std::move(type);
  return item;
}

Item call_for_item(GraphBuilder& graph, std::string function, Values inputs, std::vector<Dim> integers, ItemType type) {
  if (type.shapes.empty() && !type.is_container()) {
    throw model_error("it takes a tensor from something that is empty");
  }
  TensorType result = type.is_tensor() ? TensorType{type.dtype, type.shapes.front()} : ops::handle_type();
  const Value value = ops::call_library(graph, std::move(function), std::move(inputs), std::move(integers), result);
  return carried_item(value, std::move(type));
}

Item sequence_of(DType dtype, Values tensors) {
  Item sequence;
  sequence.held = {.dtype = dtype, .is_sequence = true};
  for (const Value tensor : tensors) {
    if (tensor.dtype() != dtype) throw model_error("the tensors of a sequence must have one element type");
    add_shape(sequence.held->shapes, tensor.shape());
  }
  sequence.tensors = std::move(tensors);
  return sequence;
}

ItemType sequence_type(const Item& sequence) {
  if (!sequence.held || !sequence.held->is_sequence) throw model_error("it needs a sequence");
  if (sequence.held->key_dtype) throw model_error("it needs a sequence of tensors, not of maps");
  ItemType type = *sequence.held;
  type.is_optional = false;
  return type;
}

Dim sequence_length(GraphBuilder& graph, const Item& sequence) {
  sequence_type(sequence);
  if (sequence.tensors) return loop::simplify(sequence.tensors->size());
  const Value length = ops::call_library(graph, "library.sequence.length", {sequence.value}, {}, {DType::I64, {}});
  return ops::read_sizes(length, {0, loop::max_size}).front();
}

Item sequence_at(GraphBuilder& graph, const Item& sequence, const Dim& position) {
  ItemType type = sequence_type(sequence);
  if (const auto place = known_place(sequence, position, -1)) return (*sequence.tensors)[*place];
  type.is_sequence = false;
  return call_for_item(graph, "library.sequence.at", {handle_of(graph, sequence)}, {position}, std::move(type));
}

Item sequence_insert(GraphBuilder& graph, const Item& sequence, const Item& tensor, const Dim& position) {
  ItemType added = type_of(tensor);
  if (added.is_container()) throw model_error("a sequence can hold only tensors");
  added.is_sequence = true;
  ItemType type = either(sequence_type(sequence), added);
  if (sequence.tensors && sequence.tensors->size() < max_listed_tensors && tensor.is_tensor()) {
    Values tensors = *sequence.tensors;
    if (const auto place = position.defined() ? known_place(sequence, position, 0) : std::ssize(tensors)) {
      tensors.insert(tensors.begin() + *place, tensor.value);
      return sequence_of(type.dtype, std::move(tensors));
    }
  }
  const Values inputs = {handle_of(graph, sequence), tensor.value};
  if (!position.defined()) return call_for_item(graph, "library.sequence.append", inputs, {}, std::move(type));
  return call_for_item(graph, "library.sequence.insert", inputs, {position}, std::move(type));
}

Item sequence_erase(GraphBuilder& graph, const Item& sequence, const Dim& position) {
  ItemType type = sequence_type(sequence);
  if (const auto place = known_place(sequence, position, -1)) {
    Values tensors = *sequence.tensors;
    tensors.erase(tensors.begin() + *place);
    return sequence_of(type.dtype, std::move(tensors));
  }
  return call_for_item(graph, "library.sequence.erase", {handle_of(graph, sequence)}, {position}, std::move(type));
}

Item maps_of_rows(Value keys, Value rows) {
  return call_for_item(keys.builder(), "library.sequence.zip", {keys, rows}, {},
                       {.dtype = rows.dtype(), .shapes = {Shape()}, .is_sequence = true, .key_dtype = keys.dtype()});
}

std::pair<Value, Value> keys_and_values(const Item& map) {
  const ItemType type = type_of(map);
  if (!type.key_dtype || type.is_sequence) throw model_error("it needs a map");
  const auto part = [&](int64_t place, DType dtype, const Dim& size) {
    return ops::call_library(map.value.builder(), "library.sequence.at", {map.value}, {place}, {dtype, {size}});
  };
  const Value keys = part(0, *type.key_dtype, Dim());
  return {keys, part(1, type.dtype, keys.dim(0))};
}

Item sequence_concat(GraphBuilder& graph, const Item& sequence, int64_t axis, bool is_new_axis) {
  ItemType type = sequence_type(sequence);
  if (sequence.tensors && !sequence.tensors->empty()) {
    Values parts = *sequence.tensors;
    if (is_new_axis) std::ranges::transform(parts, parts.begin(), [&](Value x) { return ops::unsqueeze(x, {axis}); });
    return ops::concat(std::move(parts), axis);
  }
  const auto result_rank = [&](const Shape& shape) { return std::ssize(shape) + (is_new_axis ? 1 : 0); };
  if (type.shapes.size() > 1) {
    std::erase_if(type.shapes,
                  [&](const Shape& shape) { return axis >= result_rank(shape) || -axis > result_rank(shape); });
  }
  for (Shape& shape : type.shapes) {
    const auto place = shape.begin() + normalise_axis(axis, result_rank(shape));
    *(is_new_axis ? shape.emplace(place) : place) = Dim();
  }
  type.is_sequence = false;
  return call_for_item(graph, "library.sequence.concatenate", {handle_of(graph, sequence)}, {axis, is_new_axis},
                       std::move(type));
}

}  // namespace ferrule
