#include "schedule/memory/storage.h"

namespace ferrule {

namespace {

using loop::Expr;

int64_t arena_slot(const Place& place) { return Frame::own_slot + 1 + place.number; }

std::string service_on(Side side, const std::string& name) { return side == Side::Host ? name : name + "_on_device"; }

std::string copying_service(Side from, Side to) {
  if (from == to) return service_on(to, "copy");
  return to == Side::Host ? "copy_to_host" : "copy_to_device";
}

}  // namespace

std::optional<Side> Storage::Location::side() const {
  if (!address.defined()) return std::nullopt;
  return place ? place->side : Side::Host;
}

const Frame::Cell& Storage::cell(const Place& place) {
  const auto [entry, is_new] = address_cells_.try_emplace(place);
  if (is_new) entry->second = frame_.new_cell(DType::Handle);
  return entry->second;
}

void Storage::hold(const Place& place) {
  if (place.kind == Place::Kind::Slot) plan_of(place.side).share(place.number);
}

void Storage::release(const Place& place) {
  if (place.kind == Place::Kind::Slot) plan_of(place.side).release(place.number);
}

void Storage::reserve(const Place& place, const TensorType& type) {
  const auto ask = [&](const std::string& service, int64_t number) {
    std::vector<Expr> arguments = frame_.with_type({number}, type);
    set_room(place, frame_.code.call_service(service_on(place.side, service), std::move(arguments), DType::Handle));
  };
  if (place.kind == Place::Kind::Output) {
    ask("make_output", place.number);
  } else if (plan_of(place.side).must_reserve(place.number, type)) {
    ask("reserve", arena_slot(place));
  }
}

void Storage::copy_in(const Place& place, const TensorType& type, const Expr& source, Side from) {
  reserve(place, type);
  frame_.code.call_service(copying_service(from, place.side),
                           {address(place), source, frame_.evaluate(bytes_in(type))});
}

void Storage::append(const Place& slot, const Expr& count, Value value) {
  std::vector<Expr> arguments = {arena_slot(slot), count, address(value, slot.side),
                                 frame_.evaluate(bytes_in(value.type()))};
  const Expr address = frame_.code.call_service(service_on(slot.side, "append"), std::move(arguments), DType::Handle);
  frame_.store(cell(slot), address);
}

void Storage::move_to(const Place& place, Value value) {
  if (place_of(value) != place) {
    const Side from = location_of(value).side().value_or(place.side);
    copy_in(place, value.type(), address(value, from), from);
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

Place Storage::place(Value value, Side side) {
  const std::optional<Place> directed = place_of(value);
  const bool is_usable = directed && directed->side == side;
  if (is_usable) hold(*directed);
  const Place place = is_usable ? *directed : acquire(value.type(), side);
  set_place(value, place);
  return place;
}

void Storage::share(Value view, Value value) {
  Location& location = locations_[view.id()] = location_of(value);
  location.is_view = true;
  location.copy.reset();
  if (location.place) hold(*location.place);
}

void Storage::release(Value value) {
  if (const auto place = place_of(value)) release(*place);
  drop_copy(value);
}

void Storage::drop_copy(Value value) {
  if (const auto copy = std::exchange(locations_[value.id()].copy, std::nullopt)) release(*copy);
}

Storage::Location& Storage::location_of(Value value) {
  Location& location = locations_[value.id()];
  if (location.address.defined() || location.argument || location.constant) return location;
  if (!value.constant()) throw internal_error("a {} is read before it is in memory", to_string(value.type()));
  location.constant = value;
  return location;
}

Expr Storage::address(Value value, Side side) {
  Location& location = location_of(value);
  if (location.argument) {
    const char* service = side == Side::Host ? "input_on_host" : "input_on_device";
    return frame_.code.call_service(service, {*location.argument}, DType::Handle);
  }
  const std::optional<Side> own_side = location.side();
  if (!own_side) return frame_.weight_address(weights_.add({location.constant.constant()}, side));
  if (own_side == side) return location.address;
  if (!location.copy) {
    copy_in(location.copy.emplace(acquire(value.type(), side)), value.type(), location.address, *own_side);
    copied_.push_back(value);
  }
  return address(*location.copy);
}

void Storage::conditionally(FunctionRef<void()> write) {
  const size_t certain = copied_.size();
  plans_[0].conditionally([&] { plans_[1].conditionally([&] { frame_.conditionally(write); }); });
  for (; copied_.size() > certain; copied_.pop_back()) drop_copy(copied_.back());
}

}  // namespace ferrule
