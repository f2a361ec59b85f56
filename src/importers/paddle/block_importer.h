#pragma once

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/builder.h"
#include "importers/common/item.h"
#include "importers/paddle/model.h"

namespace ferrule::paddle {

/// Walks the blocks of a model, keeps track of what its variables hold, and calls the converters.
class BlockImporter {
 public:
  BlockImporter(const Model& model, GraphBuilder& graph, std::optional<int64_t> seed)
      : model_(model), graph_(graph), seed_(seed) {}

  GraphBuilder& graph() const { return graph_; }
  Format format() const { return model_.format; }
  std::optional<int64_t> seed() const { return seed_; }

  /// See NodeContext::import_block. A result that nothing has assigned is a false item.
  Items import_block(const Block& block, const Names& arguments, const Items& values, const Names& results);

  /// A variable holds a tensor, a tensor array or a list of tensors. `find` gives null, and `look_up` throws, if it has
  /// not been assigned.
  const Items* find(const std::string& name) const;
  const Items& look_up(const std::string& name) const;
  /// Whether it only stands for a Python variable that has no value yet.
  bool is_placeholder(Value value) const { return value && placeholders_.contains(value.id()); }

 private:
  /// The innermost one for as long as it lives.
  struct Scope {
    Scope*& innermost;
    Scope* outer;
    std::unordered_map<std::string, Items> variables;
    Values used;  ///< What its variables held when they were the inputs of operations.

    explicit Scope(Scope*& current) : innermost(current), outer(std::exchange(current, this)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { innermost = outer; }
  };

  void import_operation(const Operation& operation);
  void note_use(const std::string& name);
  void assign_results(const Operation& operation, const Names& names, const Items& results);
  void assign(const std::string& name, const Item& item);
  Value named(const std::string& name, Value value);

  const Model& model_;
  GraphBuilder& graph_;
  std::optional<int64_t> seed_;
  Scope* scope_ = nullptr;
  std::unordered_set<int> placeholders_;  ///< The ids of the values.
  std::unordered_map<const Operation*, int> sources_;
};

}  // namespace ferrule::paddle
