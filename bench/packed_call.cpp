// Times a call of a packed function from C++, the way a plugin makes it, and counts what the calls allocate.
#include <ferrule/cpp_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr double target_nanoseconds = 20;
constexpr int64_t calls = 1'000'000;
constexpr size_t rounds = 21;

int64_t allocations = 0;

}  // namespace

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

int main() try {
  using Clock = std::chrono::steady_clock;
  ferrule::api::register_function("bench.add", [](int64_t a, int64_t b) { return a + b; });
  const ferrule::api::Value add = ferrule::api::get_function("bench.add");

  std::array<double, rounds> times = {};
  int64_t total = 0;
  allocations = 0;
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    for (int64_t i = 0; i < calls; ++i) total = add(total, 1).as<int64_t>();
    time = std::chrono::duration<double, std::nano>(Clock::now() - start).count() / calls;
  }
  std::ranges::sort(times);
  const double median = times[rounds / 2];
  std::printf("packed call: %.1f ns (median; best %.1f; target under %.0f), %ld allocations in %ld calls\n", median,
              times.front(), target_nanoseconds, allocations, total);
  return median < target_nanoseconds && allocations == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
