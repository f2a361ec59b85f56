#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/tensor.h"
#include "runtime/memory/memory_budget.h"
#include "runtime/state/journal.h"

namespace ferrule::runtime {

/// A tensor that a stream keeps between runs, and that counts against the model's memory. Along one axis it may have
/// spare rows, which lie at the end of each line: there is a line for each position on the axes before it.
class State {
 public:
  State() = default;
  /// Takes over a dense tensor that nothing else refers to.
  State(const Tensor& tensor, std::optional<size_t> axis, std::shared_ptr<MemoryBudget> budget);

  explicit operator bool() const { return static_cast<bool>(memory_); }
  /// Its type and address. The elements are dense only if there are no spare rows.
  Tensor view() const { return {memory_.dtype(), shape_, memory_.data(), nullptr}; }
  const std::byte* data() const { return memory_.data(); }
  /// The elements, dense and in memory of their own.
  Tensor elements() const;
  State copy() const { return {elements(), axis_, budget_}; }

  std::optional<size_t> axis() const { return axis_; }
  int64_t length() const { return shape_[*axis_]; }
  /// No longer than the capacity.
  void set_length(int64_t length) { shape_[*axis_] = length; }
  /// Whether `other` is this state with more rows.
  bool is_start_of(const Tensor& other) const;

  /// Makes room for `length` rows along an axis, and returns the capacity. Many small steps take linear time.
  int64_t reserve(size_t axis, int64_t length);
  void drop_spare_rows();

 private:
  void move_to_capacity(size_t axis, int64_t capacity);

  Tensor memory_;  ///< With the spare rows.
  std::vector<int64_t> shape_;
  std::optional<size_t> axis_;
  std::shared_ptr<MemoryBudget> budget_;
};

/// What a stream lends to a run.
struct HeldStates {
  /// For each input, the state that the run may update in place, or null.
  std::vector<State*> by_input;
  /// For each input, whether the run has done so.
  std::vector<bool> is_updated;
  Journal journal;
};

/// The number of lines of a shape whose rows are counted along `axis`.
int64_t lines_of(std::span<const int64_t> shape, size_t axis);

}  // namespace ferrule::runtime
