#include "launch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "failure.h"
#include "loop/gpu.h"
#include "races.h"
#include "threads.h"

namespace ferrule::emulator {
namespace {

/// Of one launch, after which its blocks get quick scrutiny.
constexpr int64_t thorough_accesses = 400'000;
constexpr abi::Status stop = 1;

constexpr auto c_maths = std::to_array<double (*)(double)>(
    {exp, log, erf, tanh, sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh});
static_assert(abi::maths_names[c_maths.size()] == "pow" && abi::maths_names.size() == c_maths.size() + 2);

double maths_function(int32_t function, double x, double y) {
  if (function < std::ssize(c_maths)) return c_maths[function](x);
  return function == std::ssize(c_maths) ? std::pow(x, y) : std::fmod(x, y);
}

Extents position_in(const Extents& extents, int64_t i) {
  return {i % extents[0], i / extents[0] % extents[1], i / extents[0] / extents[1]};
}

RaceDetector& race_detector() {
  static RaceDetector& detector = *new RaceDetector;
  return detector;
}

/// Generated code calls back through its Context, and no exception may pass through it.
class Launch : abi::Context {
 public:
  Launch(Kernel& kernel, const Extents& grid, const Extents& block, std::span<const int64_t> arguments, Memory& memory)
      : Context{nullptr, on_failed_check, maths_function, callouts.data()},
        kernel_(kernel),
        grid_(grid),
        arguments_(arguments),
        memory_(memory),
        threads_(static_cast<int>(block[0] * block[1] * block[2])),
        words_{0, 0, 0, grid[0], grid[1], grid[2]} {
    for (int64_t i = 0; i < block[0] * block[1] * block[2]; ++i) positions_.push_back(position_in(block, i));
    for (size_t i = 0; i < kernel.buffers().size(); ++i) {
      const Window window = i < kernel.function().parameters.size() ? window_of_argument(i) : place_shared(i);
      words_.insert(words_.end(), {window.value, window.bytes_before, window.bytes_after});
    }
  }

  void run() {
    races_.begin_launch();
    const int64_t blocks = grid_[0] * grid_[1] * grid_[2];
    // The last block, the first, and then the others in long strides.
    const int64_t others = std::max<int64_t>(blocks - 2, 1);
    int64_t stride = others * 5 / 8 + 1;
    while (std::gcd(stride, others) != 1) ++stride;
    for (int64_t turn = 0, other = 0; turn < blocks; ++turn, other = (other + stride) % others) {
      const int64_t block = turn == 0 ? blocks - 1 : turn == 1 ? 0 : 1 + other;
      const bool is_thorough = turn < 2 || accesses_ < thorough_accesses;
      run_block(position_in(grid_, block), is_thorough ? Scrutiny::Thorough : Scrutiny::Quick, turn % 2 == 0);
    }
  }

 private:
  Window window_of_argument(size_t i) const {
    const int64_t value = arguments_[hidden_parameters + i];
    const bool is_pointer = kernel_.function().parameters[i].dtype() == DType::Handle;
    const Allocation* origin = is_pointer ? memory_.origin_of(value) : nullptr;
    if (origin == nullptr) return {value};
    const int64_t offset = origin->offset_of(value);
    return {reinterpret_cast<int64_t>(origin->data.get()) + offset, offset, origin->bytes - offset};
  }

  Window place_shared(size_t i) {
    const NamedBuffer& buffer = kernel_.buffers()[i];
    if (!buffer.is_shared) return {};
    const Window window = {reinterpret_cast<int64_t>(shared_.data() + shared_bytes_), 0, buffer.bytes};
    shared_bytes_ += (buffer.bytes + 15) / 16 * 16;
    return window;
  }

  void run_block(const Extents& position, Scrutiny scrutiny, bool is_backwards) {
    const abi::Entry code = kernel_.code(scrutiny);
    std::ranges::copy(position, words_.begin());
    std::memset(shared_.data(), poison, shared_bytes_);
    races_.begin_block();
    const auto run_thread = [&] {
      const auto* thread = reinterpret_cast<const void* const*>(positions_[threads_.current()].data());
      return !failure_ && code(this, words_.data(), thread) == 0;
    };
    try {
      if (kernel_.synchronizes()) {
        threads_.run_together(run_thread, is_backwards, [&] { races_.pass_barrier(); });
      } else {
        threads_.run_in_turn(run_thread, is_backwards);
      }
    } catch (const Failure& divergence) {
      punish(divergence);
    }
    if (!failure_) return;
    throw failure(failure_->code, "in block ({}, {}, {}) of {}, {}", position[0], position[1], position[2],
                  kernel_.function().name, failure_->message);
  }

  abi::Status punish(const Failure& failure) {
    if (!failure_) failure_ = failure;
    return stop;
  }

  /// "thread 3 reads x"
  std::string access_to(int64_t buffer, bool is_write) const {
    return fmt::format("thread {} {} {}", threads_.current(), is_write ? "writes" : "reads",
                       buffer < 0 ? "through a pointer that is not from an argument" : kernel_.buffers()[buffer].name);
  }

  /// `byte` counts from the start of the allocation.
  Failure stray(int64_t buffer, int64_t byte, int64_t bytes, bool is_write) const {
    const std::string access = access_to(buffer, is_write);
    if (buffer < 0) return {Result::IllegalAddress, access};
    int64_t size = kernel_.buffers()[buffer].bytes;
    if (buffer < std::ssize(kernel_.function().parameters)) {
      const Address address = arguments_[hidden_parameters + buffer];
      const Allocation* origin = memory_.origin_of(address);
      if (origin == nullptr)
        return failure(Result::IllegalAddress, "{}, which is {}", access, memory_.describe(address));
      size = origin->bytes;
    }
    return failure(Result::IllegalAddress, "{} out of bounds: {} bytes at byte {} of {}", access, bytes, byte, size);
  }

  void record_fault(abi::Status kind, std::string_view message, std::span<const int64_t> values) {
    auto& fault = *reinterpret_cast<abi::DeviceFault*>(memory_.locate(arguments_[0], sizeof(abi::DeviceFault)));
    if (fault.kind != 0) return;
    const Allocation& text = memory_.allocate(MemoryKind::Constant, std::ssize(message));
    std::ranges::copy(message, text.data.get());
    values = values.first(std::min(values.size(), fault.values.size()));
    fault = {kind, arguments_[1], static_cast<int64_t>(text.address), text.bytes, std::ssize(values)};
    std::ranges::copy(values, fault.values.begin());
  }

  static abi::Status on_failed_check(Context* context, abi::Status kind, const char* message, const int64_t* values,
                                     int64_t count) {
    Launch& self = *static_cast<Launch*>(context);
    try {
      if (ErrorKind(kind) == stray_access) throw self.stray(values[0], values[1], values[2], values[3] != 0);
      if (ErrorKind(kind) == wrong_grid) {
        throw failure(Result::LaunchFailed, "a loop has {} blocks, and the grid {}", values[1], self.grid_[values[0]]);
      }
      self.record_fault(kind, message, {values, values + count});
    } catch (const Failure& failure) {
      self.punish(failure);
    }
    return kind;
  }

  static abi::Status on_barrier(Context* context, const int64_t* arguments, int64_t /*count*/, int64_t* /*result*/) {
    return static_cast<Launch*>(context)->threads_.wait_at_barrier(arguments[0]) ? 0 : stop;
  }

  static abi::Status on_shuffle(Context* context, const int64_t* arguments, int64_t /*count*/, int64_t* result) {
    *result = arguments[1];
    return static_cast<Launch*>(context)->threads_.shuffle(arguments[0], arguments[2], *result) ? 0 : stop;
  }

  static abi::Status on_product(Context* context, const int64_t* arguments, int64_t /*count*/, int64_t* /*result*/) {
    const ProductShare share{reinterpret_cast<float*>(arguments[1]), arguments[2], arguments[3], arguments[4]};
    return static_cast<Launch*>(context)->threads_.multiply(arguments[0], share) ? 0 : stop;
  }

  static abi::Status on_access(Context* context, const int64_t* arguments, int64_t /*count*/, int64_t* /*result*/) {
    return static_cast<Launch*>(context)->access(arguments[0], arguments[1], arguments[2], arguments[3],
                                                 arguments[4] != 0, arguments[5]);
  }

  abi::Status access(int64_t buffer, int64_t address, int64_t size, int64_t count, bool is_write, int64_t alignment) {
    accesses_ += count;
    if ((address & (alignment - 1)) != 0) {
      return punish(failure(Result::MisalignedAddress, "{} at a misaligned address", access_to(buffer, is_write)));
    }
    const bool is_shared = kernel_.buffers()[buffer].is_shared;
    if (!is_shared && kernel_.buffers()[buffer].bytes > 0) return 0;
    for (int64_t i = 0; i < count; ++i) {
      if (const auto earlier = races_.note(address + i * size, is_shared, threads_.current(), is_write)) {
        return punish(failure(Result::LaunchFailed, "a race: {} where {}", access_to(buffer, is_write), *earlier));
      }
    }
    return 0;
  }

  /// In the order of `Callout`.
  static constexpr auto callouts = std::to_array<abi::Service>({on_barrier, on_shuffle, on_product, on_access});

  Kernel& kernel_;
  const Extents grid_;
  const std::span<const int64_t> arguments_;
  Memory& memory_;
  RaceDetector& races_ = race_detector();
  Threads threads_;
  std::vector<int64_t> words_;
  std::vector<Extents> positions_;
  alignas(16) std::array<char, loop::max_shared_bytes> shared_;
  int64_t shared_bytes_ = 0;
  int64_t accesses_ = 0;
  std::optional<Failure> failure_;
};

}  // namespace

void run_launch(Kernel& kernel, const Extents& grid, const Extents& block, std::span<const int64_t> arguments,
                Memory& memory) {
  std::make_unique<Launch>(kernel, grid, block, arguments, memory)->run();
}

}  // namespace ferrule::emulator
