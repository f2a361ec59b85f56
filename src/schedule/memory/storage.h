#pragma once

#include <array>
#include <optional>

#include "graph/program.h"
#include "schedule/entry/frame.h"
#include "schedule/memory/memory_plan.h"
#include "schedule/memory/weight_table.h"

namespace ferrule {

/// Memory that a value can be written to: a slot of an arena, or an output of the model.
struct Place {
  enum class Kind : uint8_t { Slot, Output };

  Kind kind = Kind::Slot;
  int64_t number = 0;
  Side side = Side::Host;

  auto operator<=>(const Place&) const = default;
};

/// Knows where each value of a program lies, and writes the code that makes room for it, and that copies it between
/// the host and a GPU.
class Storage {
 public:
  Storage(int value_count, Frame& frame, WeightTable& weights)
      : frame_(frame), weights_(weights), locations_(value_count) {}

  /// A slot that is the caller's until it is released.
  Place acquire(const TensorType& type, Side side) { return {Place::Kind::Slot, plan_of(side).acquire(type), side}; }
  void release(const Place& place);
  /// Makes room for a tensor, whose address is `address(place)` from then on.
  void reserve(const Place& place, const TensorType& type);
  /// For room that some other service has made.
  void set_room(const Place& place, const loop::Expr& address) { frame_.store(cell(place), address); }
  /// Makes room for a tensor, and copies it from `source`.
  void copy_in(const Place& place, const TensorType& type, const loop::Expr& source, Side from);
  /// Copies a value to just after the `count` of its size that a slot holds, and keeps those.
  void append(const Place& slot, const loop::Expr& count, Value value);
  /// Unless the value lies there already, copies it to the place.
  void move_to(const Place& place, Value value);
  loop::Expr address(const Place& place) { return cell(place).value(); }

  /// Asks that a value which is yet to be made be written straight to a place, unless it has one already.
  void direct(Value value, const Place& place);
  /// The place that the value was directed to, if that is on this side, or else a slot. The value holds it until it is
  /// released.
  Place place(Value value, Side side);
  /// The value lies in memory of the host that is not the model's own.
  void set_address(Value value, loop::Expr address) { locations_[value.id()] = {std::move(address)}; }
  /// The value is an argument of the entry function that the caller may have on either side.
  void set_argument(Value value, int64_t number) { locations_[value.id()] = {.argument = number}; }
  /// The value takes over the caller's hold on a place.
  void set_place(Value value, const Place& place) { locations_[value.id()] = {address(place), place}; }
  /// `view` lies where `value` does.
  void share(Value view, Value value);
  void release(Value value);
  /// A constant becomes a weight when its address is first asked for. A value that lies on the other side is copied,
  /// once. The address serves only the step that is being written.
  loop::Expr address(Value value, Side side);
  bool is_made(Value value) const { return locations_[value.id()].address.defined(); }
  std::optional<Place> place_of(Value value) const { return locations_[value.id()].place; }

  int64_t planned_bytes() const { return plans_[0].typical_bytes() + plans_[1].typical_bytes(); }

  /// For code that may not run.
  void conditionally(FunctionRef<void()> write);

 private:
  /// Has an address, an argument or a constant, once the value is made.
  struct Location {
    loop::Expr address;
    std::optional<Place> place;
    std::optional<int64_t> argument;
    Value constant;
    bool is_view = false;
    std::optional<Place> copy;  ///< On the other side.

    /// None if it is as easily had on either.
    std::optional<Side> side() const;
  };

  MemoryPlan& plan_of(Side side) { return plans_[static_cast<size_t>(side)]; }
  const Frame::Cell& cell(const Place& place);
  void hold(const Place& place);
  Location& location_of(Value value);
  void drop_copy(Value value);

  Frame& frame_;
  WeightTable& weights_;
  std::array<MemoryPlan, 2> plans_;
  std::vector<Location> locations_;  ///< By value id.
  Values copied_;                    ///< In the order that their copies were made.
  std::map<Place, Frame::Cell> address_cells_;
};

}  // namespace ferrule
