#pragma once

#include <map>
#include <string_view>

#include "graph/op.h"

namespace ferrule {

/// Operators by name, each with its fields at their defaults.
class OpTable {
 public:
  void add(const Op& op) {
    if (!ops_.emplace(op.name(), op).second) throw internal_error("two operators are named {}", op.name());
  }
  const Op* find(std::string_view name) const {
    const auto found = ops_.find(name);
    return found == ops_.end() ? nullptr : &found->second;
  }
  const std::map<std::string_view, Op>& all() const { return ops_; }

 private:
  std::map<std::string_view, Op> ops_;
};

}  // namespace ferrule
