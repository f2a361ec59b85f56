#include "runtime/state/stream.h"

#include <algorithm>

#include "runtime/cuda/tensors.h"

namespace ferrule::runtime {
namespace {

const StateUpdate* update_for(const Carry& carry, const Description& description) {
  const auto found = std::ranges::find(description.updates, carry.input, &StateUpdate::input);
  return found != description.updates.end() && found->output == carry.output ? &*found : nullptr;
}

/// A merged decoder returns nothing for the encoder's keys and values once it has been given them.
bool is_withheld(const Carry& carry, const Tensor& output) { return carry.is_encoders && output.size() == 0; }

}  // namespace

class Stream::Turn {
 public:
  explicit Turn(const Stream& stream) : is_busy_(stream.is_busy_) {
    if (!is_busy_.exchange(true)) return;
    throw input_error("the stream is in use by another thread").with_help("give each thread a stream of its own");
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { is_busy_ = false; }

 private:
  std::atomic<bool>& is_busy_;
};

Stream::Stream(std::shared_ptr<const Model> model, const std::optional<CarryNames>& carries)
    : model_(std::move(model)) {
  const std::span<const Port> inputs = model_->inputs();
  carries_ = find_carries(inputs, model_->outputs(), carries ? *carries : usual_carries(inputs, model_->outputs()));
  if (carries_.empty()) {
    throw input_error("no output of the model is known to feed an input")
        .with_help("give `carry`, with the name of each such output and that of its input");
  }
  states_.resize(carries_.size());
  const auto branch = std::ranges::find(inputs, "use_cache_branch", &Port::name);
  if (branch != inputs.end() && branch->dtype == DType::Bool && branch->shape) branch_input_ = branch - inputs.begin();
}

Stream::Stream(const Stream& other)
    : model_(other.model_), carries_(other.carries_), branch_input_(other.branch_input_) {
  const Turn turn(other);
  for (const State& state : other.states_) states_.push_back(state ? state.copy() : State());
  length_ = other.length();
  least_length_ = other.least_length_;
}

std::vector<ffi::Any> Stream::run(std::span<ffi::Any> inputs, const RunOptions& options, Inspection inspect) {
  const Turn turn(*this);
  Replacements given = given_states(inputs);
  swap_in(given);
  HeldStates held;
  std::vector<ffi::Any> outputs;
  std::vector<ffi::Any> kept(model_->outputs().size());
  Replacements fresh;
  bool can_go_back = false;
  try {
    Variant variant;
    outputs = run_on_states(inputs, options, held, variant);
    for (const Carry& carry : carries_) kept[carry.output] = cuda::on_host(std::exchange(outputs[carry.output], {}));
    can_go_back = only_appends(variant->description(), held, kept);
    fresh = fresh_states(held, kept);
    inspect(outputs);
  } catch (...) {
    held.journal.undo();
    swap_in(given);
    throw;
  }

  for (size_t i = 0; i < carries_.size(); ++i) {
    const Tensor& output = kept[carries_[i].output].tensor();
    State& state = states_[i];
    if (state.axis() && held.is_updated[carries_[i].input]) state.set_length(output.shape()[*state.axis()]);
  }
  swap_in(fresh);
  if (given.size() == carries_.size()) least_length_ = 0;
  note_length(can_go_back);
  return outputs;
}

Stream::Replacements Stream::given_states(std::span<ffi::Any> inputs) const {
  const std::span<const Port> ports = model_->inputs();
  Replacements given;
  for (size_t i = 0; i < carries_.size(); ++i) {
    const Carry& carry = carries_[i];
    if (!inputs[carry.input].is_none()) {
      ffi::Any value = cuda::on_host(inputs[carry.input]);
      conform_inputs(ports.subspan(carry.input, 1), {&value, 1});
      given.emplace_back(i, state_for(carry, value.tensor().copy()));
    } else if (!states_[i] && !ports[carry.input].has_default) {
      const Scalar zero = Scalar::of_integer(DType::I64, 0).cast(ports[carry.input].dtype);
      given.emplace_back(i,
                         state_for(carry, Tensor::filled(first_shape(carry, ports, model_->outputs(), inputs), zero)));
    }
  }
  return given;
}

void Stream::swap_in(Replacements& replacements) {
  for (auto& [place, state] : replacements) std::swap(states_[place], state);
}

std::vector<ffi::Any> Stream::run_on_states(std::span<ffi::Any> inputs, RunOptions options, HeldStates& held,
                                            Variant& variant) {
  bool has_past = false;
  for (size_t i = 0; i < carries_.size(); ++i) {
    if (!states_[i]) continue;  // The model has a default for it.
    inputs[carries_[i].input] = states_[i].view();
    has_past |= follows_length(i) && states_[i].length() > 0;
  }
  if (branch_input_ && inputs[*branch_input_].is_none()) {
    const std::vector<int64_t> shape(model_->inputs()[*branch_input_].shape->size(), 1);
    inputs[*branch_input_] = Tensor::filled(shape, Scalar::of_integer(DType::Bool, has_past ? 1 : 0));
  }
  variant = model_->variant_for(inputs, options);

  held.by_input.resize(inputs.size());
  held.is_updated.resize(inputs.size());
  for (size_t i = 0; i < carries_.size(); ++i) {
    if (!states_[i]) continue;
    const StateUpdate* update = update_for(carries_[i], variant->description());
    if (update != nullptr) held.by_input[carries_[i].input] = &states_[i];
    if (update != nullptr && update->growing_axis == states_[i].axis()) continue;
    states_[i].drop_spare_rows();
    inputs[carries_[i].input] = states_[i].view();
  }
  options.states = &held;
  return variant->run(inputs, options);
}

Stream::Replacements Stream::fresh_states(const HeldStates& held, std::span<const ffi::Any> outputs) const {
  Replacements fresh;
  for (size_t i = 0; i < carries_.size(); ++i) {
    const Tensor& output = outputs[carries_[i].output].tensor();
    if (held.is_updated[carries_[i].input] || is_withheld(carries_[i], output)) continue;
    fresh.emplace_back(i, state_for(carries_[i], output));
  }
  return fresh;
}

/// Whether cutting the states back to their old length would undo the run that gave these outputs.
bool Stream::only_appends(const Description& description, const HeldStates& held,
                          std::span<const ffi::Any> outputs) const {
  for (size_t i = 0; i < carries_.size(); ++i) {
    if (carries_[i].is_encoders) continue;
    if (!follows_length(i)) return false;
    const Tensor& output = outputs[carries_[i].output].tensor();
    const bool appends = held.is_updated[carries_[i].input]
                             ? update_for(carries_[i], description)->growing_axis == states_[i].axis()
                             : states_[i].is_start_of(output);
    if (!appends) return false;
  }
  return true;
}

bool Stream::follows_length(size_t place) const { return !carries_[place].is_encoders && states_[place].axis(); }

void Stream::note_length(bool can_go_back) {
  std::optional<int64_t> longest;
  for (size_t i = 0; i < states_.size(); ++i) {
    if (!follows_length(i)) continue;
    can_go_back &= longest.value_or(states_[i].length()) == states_[i].length();
    longest = std::max(longest.value_or(0), states_[i].length());
  }
  length_ = longest.value_or(0);
  if (!can_go_back) least_length_ = length_;
}

State Stream::state_for(const Carry& carry, const Tensor& tensor) const {
  return {tensor, carry.length_axis, model_->budget()};
}

void Stream::rewind(int64_t length) {
  if (length == 0) return reset();
  const Turn turn(*this);
  if (length < 0 || length > length_) {
    throw input_error("the stream cannot be rewound to {}, as its length is {}", length, length_.load());
  }
  if (length == length_) return;
  if (length < least_length_) {
    throw input_error("the stream cannot be rewound to {}, as some of its state was overwritten at the length {}",
                      length, least_length_)
        .with_help("copy the stream at the point to come back to");
  }
  for (size_t i = 0; i < states_.size(); ++i) {
    if (follows_length(i)) states_[i].set_length(length);
  }
  length_ = length;
}

void Stream::reset() {
  const Turn turn(*this);
  std::ranges::fill(states_, State());
  length_ = least_length_ = 0;
}

std::vector<ffi::Any> Stream::states() const {
  const Turn turn(*this);
  std::vector<ffi::Any> copies(model_->inputs().size());
  for (size_t i = 0; i < states_.size(); ++i) {
    if (states_[i]) copies[carries_[i].input] = states_[i].elements();
  }
  return copies;
}

}  // namespace ferrule::runtime
