// The driver's functions for modules and launches.

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>

#include "gpu.h"
#include "launch.h"
#include "os/cuda_driver.h"

namespace ferrule::emulator {
namespace {

void write_error_log(std::span<const int> options, void* const* values, const std::string& text) {
  constexpr int log_buffer = 5;
  constexpr int log_bytes = 6;
  const auto value_of = [&](int option) {
    const auto found = std::ranges::find(options, option);
    return found == options.end() ? nullptr : values[found - options.begin()];
  };
  if (void* buffer = value_of(log_buffer)) {
    std::snprintf(static_cast<char*>(buffer), reinterpret_cast<size_t>(value_of(log_bytes)), "%s", text.c_str());
  }
}

}  // namespace

extern "C" {

Result cuModuleLoadDataEx(Handle* module, const char* image, unsigned count, const int* options, void** values) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    gpu.forbid_unless_captures_are_relaxed();
    try {
      pointee(module) = gpu.modules.add(read_ptx(&pointee(image), gpu.settings["capability"]));
    } catch (const Failure& failure) {
      write_error_log({options, count}, values, failure.message);
      throw;
    }
  });
}

Result cuModuleUnload(Handle module) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) { gpu.modules.remove(module); });
}

Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    const auto& kernels = gpu.modules[module];
    const auto is_named = [&](const auto& kernel) { return kernel->function().name == &pointee(name); };
    const auto found = std::ranges::find_if(kernels, is_named);
    require(found != kernels.end(), Result::NotFound, "the module has no such entry");
    pointee(function) = gpu.kernels.add(*found);
  });
}

Result cuLaunchKernelEx(const cuda::LaunchConfig* config, Handle function, void** parameters, void** extra) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    const auto& [blocks, threads, shared_bytes, given_stream, attributes, attribute_count] = pointee(config);
    require(extra == nullptr && shared_bytes == 0, Result::NotSupported, "the emulator lacks that kind of launch");
    const std::shared_ptr<Kernel> kernel = gpu.kernels[function].lock();
    require(kernel != nullptr, Result::InvalidHandle, "the kernel's module has been unloaded");
    for (const cuda::LaunchAttribute& attribute : std::span(attributes, attribute_count)) {
      require(attribute.id == cuda::overlapping_launch, Result::NotSupported, "the emulator lacks that attribute");
      require(kernel->waits_for_earlier_launches(), Result::LaunchFailed, "a launch overlaps, and never waits");
      ++gpu.counters["overlapping_launches"];
    }
    const auto stream = std::bit_cast<Handle>(given_stream);
    const Extents grid = {blocks[0], blocks[1], blocks[2]};
    const Extents block = {threads[0], threads[1], threads[2]};
    kernel->check_launch(grid, block);
    std::vector<int64_t> arguments(hidden_parameters + kernel->function().parameters.size());
    for (size_t i = 0; i < arguments.size(); ++i)
      std::memcpy(&arguments[i], (&pointee(parameters))[i], sizeof(int64_t));

    gpu.enqueue(stream, [&gpu, loaded = std::weak_ptr(kernel), grid, block, arguments] {
      require(!loaded.expired(), Result::LaunchFailed, "a kernel's module was unloaded before it ran");
      run_launch(*loaded.lock(), grid, block, arguments, gpu.memory);
      ++gpu.counters["kernels_run"];
    });
  });
}

}  // extern "C"
}  // namespace ferrule::emulator
