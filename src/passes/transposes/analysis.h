#pragma once

#include <vector>

#include "graph/program.h"

namespace ferrule::passes {

/// What would become of a transpose on a value if it were pushed down as far as it goes, along every path.
struct Destination {
  static constexpr int nowhere = -1;
  static constexpr int several_places = -2;

  /// The id of the value at which it would come to rest. A matmul or another transpose takes it in instead.
  int rests_at = nowhere;
  /// Whether it would reach a transpose that has to run otherwise, so that the two may cancel.
  bool may_cancel = false;
};

/// What the choice of layouts needs to know of a whole program.
class TransposeAnalysis {
 public:
  explicit TransposeAnalysis(const Program& program);

  const Destination& destination(Value value) const { return facts_[value.id()].destination; }
  /// Whether it follows from constants alone, so that transposing it costs nothing at run time.
  bool is_constant(Value value) const { return facts_[value.id()].is_constant; }
  /// Whether a transpose may pass through the node.
  bool is_open(const Node& node) const;

 private:
  struct Facts {
    bool is_constant = false;
    /// One number for each row, from a reduction along it: the maximum in a softmax, the mean in a norm.
    bool is_row_statistic = false;
    Destination destination;
  };

  void look_back(const Node& node);
  void look_ahead(const Node& node);
  void add_path(Value value, const Destination& path);

  std::vector<Facts> facts_;
};

}  // namespace ferrule::passes
