#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/program.h"

namespace ferrule {

/// Makes a Program, node by node. Each node is checked by its shape rule as it is added. The functions in ops/ find the
/// builder through their inputs, so graphs are written as plain formulas.
class GraphBuilder {
 public:
  /// Sees each node as it is added, and returns values to stand for its outputs, or none to keep it.
  using Rule = std::function<Values(const Node&)>;

  GraphBuilder();
  /// For a program that derives from `original`, and so has its sources and metadata.
  explicit GraphBuilder(const Program& original, Rule rule = {});
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  /// An argument of the region being built: at the top, an input of the program.
  Value add_input(std::string name, TensorType type);
  Values add(Op op, Values inputs, std::vector<Region> regions = {});
  /// A node like one of another program. Its shape rule is not run again unless the inputs have changed in type.
  Values add_like(const Node& original, Values inputs, std::vector<Region> regions = {});
  /// The nodes that `body` adds, with the arguments that it adds and the results that it returns.
  Region build_region(FunctionRef<Values()> body);
  /// Whether `value` belongs to the region being built or to one around it.
  bool is_in_scope(Value value) const;
  /// Whether a value in scope belongs to the region being built.
  bool is_local(Value value) const { return value.id() >= first_local_id_; }

  /// A size that will be known at run time, under a name like `hint` that no other symbol of the program has.
  Dim new_symbol(const std::string& hint, loop::Interval bounds = {0, loop::max_size}, int64_t typical = 64);
  static void set_name(Value value, std::string name) { value.data().name = std::move(name); }
  static void set_uses(Value value, int uses) { value.data().uses = uses; }

  /// For the builder of a new program to fill.
  ProgramInfo& info() { return *own_info_; }
  /// Nodes added from now on come from here.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }
  /// For a rule that absorbs `node`: what it adds comes first from that node's sources, then from the current ones.
  void absorb_origin(const Node& node);

  enum class DeadNodes : uint8_t { Keep, Drop };
  Program finish(Values outputs, std::vector<std::string> output_names, DeadNodes dead_nodes = DeadNodes::Keep);

 private:
  Values insert(std::unique_ptr<Node> node);
  void seal(Region& region);

  std::vector<Region> open_regions_;
  std::shared_ptr<ProgramInfo> own_info_;
  std::shared_ptr<const ProgramInfo> info_;
  Rule rule_;
  Origin origin_;
  std::unordered_map<std::string, int> symbol_names_;
  int value_count_ = 0;
  int first_local_id_ = 0;
  std::vector<bool> out_of_scope_;
};

}  // namespace ferrule
