#include "schedule/storage.h"

namespace ferrule {

namespace {

using loop::Expr;

int64_t arena_slot(const Place& place) { return Frame::own_slot + 1 + place.number; }

}  // namespace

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
  } else if (plan_.must_reserve(place.number, type)) {
    ask("reserve", arena_slot(place));
  }
}

void Storage::copy_in(const Place& place, const TensorType& type, const Expr& source) {
  reserve(place, type);
  frame_.code.call_service("copy", {address(place), source, frame_.evaluate(bytes_in(type))});
}

void Storage::append(const Place& slot, const Expr& count, Value value) {
  std::vector<Expr> arguments = {arena_slot(slot), count, address(value), frame_.evaluate(bytes_in(value.type()))};
  frame_.store(cell(slot), frame_.code.call_service("append", std::move(arguments), DType::Handle));
}

void Storage::move_to(const Place& place, Value value) {
  if (place_of(value) != place) {
    copy_in(place, value.type(), address(value));
  } else if (place.kind == Place::Kind::Output && locations_[value.id()].is_view) {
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
  set_place(value, place);
  return place;
}

void Storage::share(Value view, Value value) {
  locations_[view.id()] = {address(value), place_of(value), true};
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
