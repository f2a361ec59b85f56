#pragma once

#include <functional>
#include <memory>

#include "graph/value.h"

namespace ferrule::aten {

/// A tensor that operators may write to in place, directly or through its views. A Program has no writes, so each one
/// makes a new value for the tensor that owns the memory, and its views are taken again when they are next read.
class Variable {
 public:
  /// How a view follows from its base.
  struct View {
    std::shared_ptr<Variable> base;
    std::function<Value(Value base)> take;
    /// The base, with `contents` in the place of the view.
    std::function<Value(Value base, Value contents)> put;
  };

  explicit Variable(Value value, View view = {})
      : value_(value), view_(std::move(view)), writes_(view_.base ? view_.base->owner().writes_ : 0) {}

  Value read() {
    if (writes_ != owner().writes_) value_ = view_.take(view_.base->read());
    writes_ = owner().writes_;
    return value_;
  }

  void write(Value value) {
    if (view_.base) view_.base->write(view_.put(view_.base->read(), value));
    value_ = value;
    writes_ = view_.base ? owner().writes_ : writes_ + 1;
  }

  bool was_written() const { return owner().writes_ > 0; }
  /// How many views lie between it and the owner of its memory.
  int depth() const { return view_.base ? view_.base->depth() + 1 : 0; }

 private:
  const Variable& owner() const { return view_.base ? view_.base->owner() : *this; }

  Value value_;
  View view_;
  int writes_ = 0;  ///< How many writes to the owner `value_` reflects.
};

using VariablePtr = std::shared_ptr<Variable>;

}  // namespace ferrule::aten
