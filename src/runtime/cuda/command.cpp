#include "runtime/cuda/command.h"

#include <algorithm>
#include <bit>

#include "runtime/abi.h"
#include "runtime/cuda/memory.h"

namespace ferrule::cuda {
namespace {

void give(const Launch& launch, Stream stream) {
  const auto& [kernel, blocks, threads, fault_address, step, arguments] = launch;
  std::array<const void*, 2 + abi::max_launch_arguments> parameters;  // The driver copies from these at once.
  parameters[0] = &fault_address;
  parameters[1] = &step;
  for (size_t i = 0; i < arguments.size(); ++i) parameters[2 + i] = &arguments[i];
  const auto narrow = [](const Extents& sizes) {
    return std::array{static_cast<unsigned>(sizes[0]), static_cast<unsigned>(sizes[1]),
                      static_cast<unsigned>(sizes[2])};
  };
  const LaunchAttribute overlap = {overlapping_launch, {1}};
  const LaunchConfig config = {narrow(blocks), narrow(threads), 0, stream, &overlap, kernel.can_overlap ? 1U : 0U};
  driver().launch(&config, kernel.function, const_cast<void**>(parameters.data()), nullptr);
}

void give(const Transfer& transfer, Stream stream) {
  const auto& [way, to, from, bytes] = transfer;
  switch (way) {
    case Transfer::Way::ToDevice: return driver().copy_to_device(address_of(to), from, bytes, stream);
    case Transfer::Way::ToHost: return driver().copy_to_host(to, address_of(from), bytes, stream);
    case Transfer::Way::WithinDevice: return driver().copy_on_device(address_of(to), address_of(from), bytes, stream);
  }
}

void give(const EngineCall& call, Stream stream) {
  std::vector<ffi::Any> arguments(1 + call.arguments.size());
  arguments[0] = std::bit_cast<int64_t>(stream);
  std::ranges::copy(call.arguments, arguments.begin() + 1);
  call.function.call_packed(arguments);
}

size_t identity_of(const ffi::Function& function) { return std::bit_cast<size_t>(function.value().raw().as.object); }

size_t hash_of(std::span<const int64_t> numbers) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
}
size_t hash_of(const Launch& launch) { return hash_of(launch.arguments) + launch.blocks[0]; }
size_t hash_of(const Transfer& transfer) { return transfer.bytes; }
size_t hash_of(const EngineCall& call) { return hash_of(call.arguments) + identity_of(call.function); }

}  // namespace

bool EngineCall::operator==(const EngineCall& other) const {
  return identity_of(function) == identity_of(other.function) && arguments == other.arguments;
}

size_t Command::hash() const {
  return std::visit([](const auto& kind) { return hash_of(kind); }, work);
}

void Command::issue(Stream stream) const {
  std::visit([&](const auto& kind) { give(kind, stream); }, work);
}

}  // namespace ferrule::cuda
