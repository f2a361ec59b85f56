#pragma once

#include <atomic>
#include <memory>

#include "base/function_ref.h"
#include "runtime/model.h"
#include "runtime/state/carries.h"
#include "runtime/state/state.h"

namespace ferrule::runtime {

/// A series of runs of a model, in which some outputs stay inside and feed the next run.
///
/// It serves one thread at a time, and throws an input error at any other.
class Stream {
 public:
  /// With no `carries` it takes the usual ones, and throws if the model has none.
  Stream(std::shared_ptr<const Model> model, const std::optional<CarryNames>& carries);
  /// Copies the state.
  Stream(const Stream& other);
  Stream& operator=(const Stream&) = delete;

  const Model& model() const { return *model_; }
  std::span<const Carry> carries() const { return carries_; }

  /// Sees the outputs of a run while it can still be undone, and throws to do so.
  using Inspection = FunctionRef<void(std::span<ffi::Any> outputs)>;
  /// As Model::run, but the outputs that are kept come back as none. A state that is among the inputs replaces the
  /// stream's own, and one that has never been given starts as its default, or as zeros. After a failure the stream is
  /// as it was.
  std::vector<ffi::Any> run(std::span<ffi::Any> inputs, const RunOptions& options, Inspection inspect);
  std::vector<ffi::Any> run(std::span<ffi::Any> inputs, const RunOptions& options) {
    return run(inputs, options, [](std::span<ffi::Any> /*outputs*/) {});
  }

  /// The number of positions that its caches hold.
  int64_t length() const { return length_; }
  /// Forgets the positions from `length` on. Throws if some state cannot be brought back to that point.
  void rewind(int64_t length);
  void reset();
  /// For each input, a copy of its state, or none.
  std::vector<ffi::Any> states() const;

 private:
  class Turn;
  /// States, each with its place among the carries.
  using Replacements = std::vector<std::pair<size_t, State>>;

  Replacements given_states(std::span<ffi::Any> inputs) const;
  void swap_in(Replacements& replacements);
  std::vector<ffi::Any> run_on_states(std::span<ffi::Any> inputs, RunOptions options, HeldStates& held,
                                      Variant& variant);
  Replacements fresh_states(const HeldStates& held, std::span<const ffi::Any> outputs) const;
  bool only_appends(const Description& description, const HeldStates& held, std::span<const ffi::Any> outputs) const;
  bool follows_length(size_t place) const;
  void note_length(bool can_go_back);
  State state_for(const Carry& carry, const Tensor& tensor) const;

  std::shared_ptr<const Model> model_;
  std::vector<Carry> carries_;
  /// The input that tells a merged decoder whether it has a past.
  std::optional<size_t> branch_input_;

  mutable std::atomic<bool> is_busy_ = false;
  std::vector<State> states_;  ///< For each carry. All are false until the first run.
  std::atomic<int64_t> length_ = 0;
  int64_t least_length_ = 0;  ///< That it can be rewound to, other than 0.
};

}  // namespace ferrule::runtime
