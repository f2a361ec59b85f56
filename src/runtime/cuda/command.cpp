#include "runtime/cuda/command.h"

#include <bit>

#include "runtime/abi.h"

namespace ferrule::cuda {
namespace {

void launch(std::span<int64_t> numbers, Stream stream) {
  const std::span parameters = numbers.subspan(7);
  std::array<void*, abi::max_launch_arguments + 2> addresses;
  for (size_t i = 0; i < parameters.size(); ++i) addresses[i] = &parameters[i];
  driver().launch(std::bit_cast<Kernel>(numbers[0]), numbers[1], numbers[2], numbers[3], numbers[4], numbers[5],
                  numbers[6], 0, stream, addresses.data(), nullptr);
}

void call(const ffi::Function& function, std::span<const int64_t> numbers, Stream stream) {
  std::vector<ffi::Any> arguments(numbers.begin(), numbers.end());
  arguments[0] = std::bit_cast<int64_t>(stream);
  function.call_packed(arguments);
}

}  // namespace

void issue(const Command& command, std::span<int64_t> numbers, Stream stream) {
  using enum Command::Kind;
  const std::span own = numbers.subspan(command.start, command.count);
  switch (command.kind) {
    case Launch: return launch(own, stream);
    case Upload: return driver().copy_to_device(own[0], std::bit_cast<void*>(own[1]), own[2], stream);
    case Download: return driver().copy_to_host(std::bit_cast<void*>(own[0]), own[1], own[2], stream);
    case Copy: return driver().copy_on_device(own[0], own[1], own[2], stream);
    case Engine: return call(command.function, own, stream);
  }
}

}  // namespace ferrule::cuda
