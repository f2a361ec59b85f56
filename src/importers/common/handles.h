#pragma once

#include "importers/common/item.h"
#include "importers/import.h"
#include "ops/control_flow.h"

/// Sequences, maps, optionals and tensors of open rank: their types, and the way to and from the values of a Program.
namespace ferrule {

ItemType type_of(const Item& item);
/// Of a sequence, a map or an optional.
ItemType declared_type(const DeclaredPort& port);
/// A type that covers both.
ItemType either(ItemType a, const ItemType& b);
/// Forgets the sizes that mean nothing outside a region.
ItemType outside(ItemType type, const ops::LocalSymbols& locals);
bool same(const ItemType& a, const ItemType& b);

/// A handle on any item.
Value handle_of(GraphBuilder& graph, const Item& item);
/// The value that takes an item into or out of a region where it has a `type` that covers its own; and back.
Value carrier(GraphBuilder& graph, const Item& item, const ItemType& type);
Item carried_item(Value carrier, ItemType type);
/// Calls a function of the library that returns an item of this type.
Item call_for_item(GraphBuilder& graph, std::string function, Values inputs, std::vector<Dim> integers, ItemType type);

Item sequence_of(DType dtype, Values tensors);
/// These throw unless the item is a sequence.
ItemType sequence_type(const Item& sequence);
Dim sequence_length(GraphBuilder& graph, const Item& sequence);
/// A negative position counts from the end.
Item sequence_at(GraphBuilder& graph, const Item& sequence, const Dim& position);
/// An undefined position is the end.
Item sequence_insert(GraphBuilder& graph, const Item& sequence, const Item& tensor, const Dim& position = {});
Item sequence_erase(GraphBuilder& graph, const Item& sequence, const Dim& position);
/// Joins the tensors along an axis, which may be a new one.
Item sequence_concat(GraphBuilder& graph, const Item& sequence, int64_t axis, bool is_new_axis);

/// A sequence with a map for each row of a matrix, from a vector of keys.
Item maps_of_rows(Value keys, Value rows);
/// Two vectors of one size. This throws unless the item is a map.
std::pair<Value, Value> keys_and_values(const Item& map);

}  // namespace ferrule
