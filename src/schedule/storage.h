#pragma once

#include <optional>

#include "graph/program.h"
#include "schedule/frame.h"
#include "schedule/memory_plan.h"
#include "schedule/weight_table.h"

namespace ferrule {

/// Memory that a value can be written to: a slot of the arena, or an output of the model.
struct Place {
  enum class Kind : uint8_t { Slot, Output };

  Kind kind = Kind::Slot;
  int64_t number = 0;

  bool operator==(const Place&) const = default;
};

/// Knows where each value of a program lies, and writes the code that makes room for it.
class Storage {
 public:
  Storage(int value_count, Frame& frame, WeightTable& weights)
      : frame_(frame), weights_(weights), locations_(value_count) {}

  /// A slot that is the caller's until it is released.
  Place acquire(const TensorType& type) { return {Place::Kind::Slot, plan_.acquire(type)}; }
  void release(const Place& place);
  /// Makes room for a tensor, whose address is `address(place)` from then on.
  void reserve(const Place& place, const TensorType& type);
  /// Makes room for a tensor, and copies it from `source`.
  void copy_in(const Place& place, const TensorType& type, const loop::Expr& source);
  /// Copies a value to just after the `count` of its size that a slot holds, and keeps those.
  void append(const Place& slot, const loop::Expr& count, Value value);
  /// Unless the value lies there already, copies it to the place.
  void move_to(const Place& place, Value value);
  loop::Expr address(const Place& place) { return cell(place).value(); }

  /// Asks that a value which is yet to be made be written straight to a place, unless it has one already.
  void direct(Value value, const Place& place);
  /// The place that the value was directed to, or else a slot. The value holds it until it is released.
  Place place(Value value);
  /// The value lies in memory that is not the model's own.
  void set_address(Value value, loop::Expr address) { locations_[value.id()] = {std::move(address)}; }
  /// The value takes over the caller's hold on a place.
  void set_place(Value value, const Place& place) { locations_[value.id()] = {address(place), place}; }
  /// `view` lies where `value` does.
  void share(Value view, Value value);
  void release(Value value);
  /// A constant becomes a weight when its address is first asked for.
  loop::Expr address(Value value);
  std::optional<Place> place_of(Value value) const { return locations_[value.id()].place; }

  int64_t planned_bytes() const { return plan_.typical_bytes(); }

  /// For code that may not run.
  void conditionally(FunctionRef<void()> write);

 private:
  struct Location {
    loop::Expr address;
    std::optional<Place> place;
    bool is_view = false;
  };

  const Frame::Cell& cell(const Place& place);
  void hold(const Place& place);

  Frame& frame_;
  WeightTable& weights_;
  MemoryPlan plan_;
  std::vector<Location> locations_;  ///< By value id.
  std::map<std::pair<Place::Kind, int64_t>, Frame::Cell> address_cells_;
};

}  // namespace ferrule
