#include "schedule/storage.h"

namespace ferrule {

using loop::Expr;

const Frame::Cell& Storage::cell(const Place& place) {
  const auto [entry, is_new] = address_cells_.try_emplace({place.kind, place.number});
  if (is_new) entry->second = frame_.new_cell(DType::Handle);
  return entry->second;
}

void Storage::hold(const Place& place) {
  if (place.kind == Place::Kind::Slot) plan_.share(place.number);
}

void Storage::release(const Place& place) {
  if (place.kind == Place::Kind::Slot) plan_.release(place.number);
}

void Storage::reserve(const Place& place, const TensorType& type) {
  const auto ask = [&](std::string service, int64_t number) {
    std::vector<Expr> arguments = frame_.with_type({number}, type);
    frame_.store(cell(place), frame_.code.call_service(std::move(service), std::move(arguments), DType::Handle));
  };
  if (place.kind == Place::Kind::Output) {
    ask("make_output", place.number);
    output_shapes_[place.number] = type.shape;
  } else if (plan_.must_reserve(place.number, type)) {
    ask("reserve", Frame::own_slot + 1 + place.number);
  }
}

void Storage::move_to(const Place& place, Value value) {
  if (place_of(value) != place) {
    reserve(place, value.type());
    frame_.code.call_service("copy", {address(place), address(value), frame_.evaluate(bytes_in(value.type()))});
  } else if (place.kind == Place::Kind::Output && !same(output_shapes_[place.number], value.shape())) {
    // It was written through a view, whose sizes may not have been known or checked at the time.
    std::vector<Expr> arguments = {place.number};
    for (const Dim& dim : value.shape()) arguments.push_back(frame_.evaluate(dim));
    frame_.code.call_service("reshape_output", std::move(arguments));
  }
}

void Storage::direct(Value value, const Place& place) {
  std::optional<Place>& chosen = locations_[value.id()].place;
  if (!chosen) chosen = place;
}

Place Storage::place(Value value) {
  Location& location = locations_[value.id()];
  if (location.place) hold(*location.place);
  const Place place = location.place ? *location.place : acquire(value.type());
  location = {address(place), place};
  return place;
}

void Storage::share(Value view, Value value) {
  locations_[view.id()] = {address(value), place_of(value)};
  if (const auto place = place_of(value)) hold(*place);
}

void Storage::release(Value value) {
  if (const auto place = place_of(value)) release(*place);
}

Expr Storage::address(Value value) {
  Location& location = locations_[value.id()];
  if (location.address.defined()) return location.address;
  if (!value.constant()) throw internal_error("a {} is read before it is in memory", to_string(value.type()));
  return location.address = frame_.weight_address(weights_.add({value.constant()}));
}

void Storage::conditionally(FunctionRef<void()> write) {
  plan_.conditionally([&] { frame_.conditionally(write); });
}

}  // namespace ferrule
