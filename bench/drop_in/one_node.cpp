// Prints the nanoseconds that a run of a small model takes through ONNX Runtime's C++ API: by names, and then through a
// binding.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>

namespace {

template <typename Call>
double nanoseconds_of(const Call& call) {
  constexpr int count = 10'000;
  std::array<std::chrono::duration<double, std::nano>, 11> times = {};
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call();
    time = std::chrono::steady_clock::now() - start;
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2].count() / count;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) return 2;
  const Ort::Env environment;
  Ort::Session session(environment, arguments[1], Ort::SessionOptions());
  const Ort::AllocatorWithDefaultOptions allocator;
  const int64_t size = 4;
  Ort::Value x = Ort::Value::CreateTensor<float>(allocator, &size, 1);
  const Ort::Value y = Ort::Value::CreateTensor<float>(allocator, &size, 1);
  std::fill_n(x.GetTensorMutableData<float>(), size, 1.0F);
  const std::array names = {"x", "y"};
  const Ort::RunOptions options;
  Ort::IoBinding binding(session);
  binding.BindInput("x", x);
  binding.BindOutput("y", y);

  std::cout << nanoseconds_of([&] { session.Run(options, names.data(), &x, 1, &names[1], 1); }) << ' '
            << nanoseconds_of([&] { session.Run(options, binding); }) << '\n';
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
