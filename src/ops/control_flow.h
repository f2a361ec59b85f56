#pragma once

#include <unordered_set>

#include "graph/builder.h"

/// Operators that run regions. Each declares the types of its `results`. A size there is either known before the node
/// runs, and then checked, or is one of its `symbols`, and then bound to what the regions came up with.
namespace ferrule::ops {

/// Runs its first region if a bool scalar is true, and otherwise its second. The regions have no arguments.
struct If {
  static constexpr std::string_view name = "if";
  std::vector<TensorType> results;
  std::vector<Dim> symbols;
  static constexpr auto fields = std::tuple{field("results", &If::results), field("symbols", &If::symbols)};

  std::vector<TensorType> infer(Inference& inference, const TensorType& condition) const;
};

/// Runs its region while a condition holds, at most `limit` times.
///
///     inputs:            condition, carried values...
///     region arguments:  trip number, carried values...
///     region results:    condition, carried values..., values to stack...
///     results:           carried values..., stacks...
///
/// A new symbol in the type of an argument is bound on each trip, which is how a carried value changes size. A stack
/// has one more axis, in front; after no trips, its sizes that only the region knows are 0.
struct Loop {
  static constexpr std::string_view name = "loop";
  Dim limit;
  std::vector<TensorType> results;
  std::vector<Dim> symbols;
  static constexpr auto fields =
      std::tuple{field("limit", &Loop::limit), field("results", &Loop::results), field("symbols", &Loop::symbols)};

  std::vector<TensorType> infer(Inference& inference, std::span<const TensorType> inputs) const;
};

/// Fails the run. It stands for a branch that makes no sense for the shapes it was compiled for.
struct Fail {
  static constexpr std::string_view name = "fail";
  std::string message;
  std::vector<TensorType> results;
  static constexpr auto fields = std::tuple{field("message", &Fail::message), field("results", &Fail::results)};

  std::vector<TensorType> infer(Inference& inference) const;
};

/// The symbols that have a value only inside a region.
class LocalSymbols {
 public:
  /// Those that its nodes bind.
  explicit LocalSymbols(const Region& region);
  /// For the region of a loop that starts from `carried`: those of its arguments too.
  LocalSymbols(const Region& body, std::span<const Value> carried);

  bool occur_in(const Dim& dim) const;

 private:
  std::unordered_set<uint64_t> ids_;
};

/// Sizes on which the two regions differ become new symbols.
Values branch(Value condition, Region then_region, Region else_region);
/// A region that fails the run, with results that go with those of `other`.
Region failing_region(GraphBuilder& graph, std::string message, const Region& other);

/// A loop. `body` has the form that Loop describes.
Values repeat(const Dim& limit, Value condition, Values carried, Region body);
/// Takes the trip number and the carried values; returns the next carried values, then those to stack.
using LoopStep = FunctionRef<Values(const Dim& trip, const Values& carried)>;
/// A loop of exactly `count` trips whose carried values keep their types.
Values repeat(GraphBuilder& graph, const Dim& count, Values carried, LoopStep step);

/// For a shape rule: notes that the node binds `symbols`, each of which must be a whole size of one of `results`.
void bind_result_symbols(Inference& inference, std::span<const TensorType> results, const std::vector<Dim>& symbols);

}  // namespace ferrule::ops
