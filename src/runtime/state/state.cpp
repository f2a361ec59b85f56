#include "runtime/state/state.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "runtime/memory/arena.h"

namespace ferrule::runtime {
namespace {

constexpr int64_t least_spare_rows = 16;

/// Memory, and the budget's charge for it.
struct Holding {
  Holding(std::shared_ptr<MemoryBudget> budget, int64_t bytes) : budget(std::move(budget)), bytes(bytes) {
    this->budget->hold(bytes);
  }
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;
  ~Holding() { budget->let_go(bytes); }

  std::shared_ptr<MemoryBudget> budget;
  int64_t bytes;
  std::shared_ptr<const void> adopted;
  Block own;
};

/// Whether `holds` is true of the lines of two tensors in turn. It is given their addresses and the bytes of `rows`.
bool all_lines(const Tensor& a, const Tensor& b, size_t axis, int64_t rows, auto holds) {
  const int64_t row_bytes = byte_size(a.dtype(), std::span(a.shape()).subspan(axis + 1));
  if (rows * row_bytes == 0) return true;
  for (int64_t line = 0, count = lines_of(a.shape(), axis); line < count; ++line) {
    const auto start_in = [&](const Tensor& x) { return x.mutable_data() + line * x.shape()[axis] * row_bytes; };
    if (!holds(start_in(a), start_in(b), rows * row_bytes)) return false;
  }
  return true;
}

void copy_rows(const Tensor& to, const Tensor& from, size_t axis, int64_t rows) {
  all_lines(to, from, axis, rows, [](auto... arguments) { return std::memcpy(arguments...) != nullptr; });
}

}  // namespace

int64_t lines_of(std::span<const int64_t> shape, size_t axis) { return byte_size(DType::U8, shape.first(axis)); }

State::State(const Tensor& tensor, std::optional<size_t> axis, std::shared_ptr<MemoryBudget> budget)
    : shape_(tensor.shape()), axis_(axis < shape_.size() ? axis : std::nullopt), budget_(std::move(budget)) {
  const auto holding = std::make_shared<Holding>(budget_, tensor.bytes());
  holding->adopted = tensor.owner();
  memory_ = Tensor(tensor.dtype(), shape_, tensor.data(), holding);
}

Tensor State::elements() const {
  if (shape_ == memory_.shape()) return memory_.copy();
  Tensor dense = Tensor::allocate(memory_.dtype(), shape_);
  copy_rows(dense, memory_, *axis_, length());
  return dense;
}

bool State::is_start_of(const Tensor& other) const {
  if (!axis_ || other.shape().size() != shape_.size() || other.shape()[*axis_] < length()) return false;
  std::vector<int64_t> shape = other.shape();
  shape[*axis_] = length();
  return shape == shape_ &&
         all_lines(memory_, other, *axis_, length(), [](auto... arguments) { return std::memcmp(arguments...) == 0; });
}

int64_t State::reserve(size_t axis, int64_t length) {
  if (length > memory_.shape()[axis]) {
    try {
      move_to_capacity(axis, length + std::max(length / 2, least_spare_rows));
    } catch (const Error&) {
      move_to_capacity(axis, length);  // The spare rows alone may have passed the memory limit.
    }
    axis_ = axis;
  }
  return memory_.shape()[axis];
}

void State::drop_spare_rows() {
  if (shape_ != memory_.shape()) move_to_capacity(*axis_, length());
}

void State::move_to_capacity(size_t axis, int64_t capacity) {
  std::vector<int64_t> shape = shape_;
  shape[axis] = capacity;
  const auto holding = std::make_shared<Holding>(budget_, byte_size(memory_.dtype(), shape));
  const Tensor moved(memory_.dtype(), std::move(shape), holding->own.reserve(holding->bytes), holding);
  copy_rows(moved, memory_, axis, shape_[axis]);
  memory_ = moved;
}

}  // namespace ferrule::runtime
