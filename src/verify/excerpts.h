#pragma once

#include <unordered_map>
#include <unordered_set>

#include "verify/trial.h"

namespace ferrule::verify {

/// A trial, and what the plain pipeline gives for it.
struct Case {
  Trial trial;
  Outputs reference;
};

/// Cuts a case into smaller ones, whose inputs and outputs are the plain pipeline's values at the cuts. Such a value is
/// computed when it is first needed, from the nearest that are known, so a whole bisection costs about two plain runs.
///
/// The program is cut between its steps: the nodes at the top level that depend on its inputs. The other nodes, such as
/// weights and arithmetic on shapes, go along with whatever reads them, so the compiler still knows them.
class Excerpts {
 public:
  Excerpts(const Case& whole, const Options& options);

  size_t step_count() const { return steps_.size(); }
  /// The values that the steps before `step` hand to the rest of the program.
  Values values_crossing(size_t step) const;
  /// The steps that the values depend on, in order.
  std::vector<size_t> steps_behind(const Values& values) const;
  /// What computes `outputs` from the values that the steps before `first_step` have made. Throws if the program cannot
  /// be cut there.
  Case excerpt(size_t first_step, const Values& outputs);

 private:
  using IsOutside = FunctionRef<bool(const Node&)>;
  /// Values, and symbols that stand for sizes.
  struct Operands {
    Values values;
    std::vector<Dim> symbols;
  };
  /// Nodes in order, and what they need from outside.
  struct Part {
    std::vector<const Node*> nodes;
    Operands given;
  };

  void index(const Node& node);
  Part part_for(const Operands& wanted, IsOutside is_outside) const;
  Trial trial_of(const Part& part, const Operands& wanted) const;
  void learn(const Operands& wanted);

  const Trial& whole_;
  const Options& options_;
  std::vector<const Node*> steps_;
  std::unordered_map<const Node*, size_t> step_numbers_;
  std::unordered_map<const Node*, Operands> operands_;  ///< With those that the node's regions read.
  std::unordered_map<uint64_t, const Node*> binders_;   ///< By a symbol's id. Null for one that an input binds.
  std::unordered_set<std::string> names_;

  // What the plain pipeline is known to give.
  std::unordered_set<const Node*> known_nodes_;
  std::unordered_map<int, ffi::Any> known_values_;
  std::unordered_map<uint64_t, int64_t> known_sizes_;
};

}  // namespace ferrule::verify
