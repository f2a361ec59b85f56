#include <algorithm>

#include "os/fork.h"
#include "runtime/cuda/functions.h"
#include "runtime/cuda/tensors.h"
#include "runtime/library/library.h"

namespace ferrule::runtime {
namespace {

/// Anyone may call these functions, and they read their tensors on the host.
ffi::Function refusing_device_tensors(ffi::Function function) {
  return ffi::Function::packed([function = std::move(function)](ffi::Arguments arguments) {
    if (std::ranges::any_of(arguments, cuda::is_on_device)) {
      throw input_error("expected a tensor on the host, got one on a GPU");
    }
    return function.call_packed(arguments);
  });
}

ffi::Registry& with_library(ffi::Registry& registry) {
  ffi::Registry library;
  add_library(library);
  for (const std::string& name : library.names()) registry.add(name, refusing_device_tensors(library.get(name)));
  cuda::add_functions(registry);
  return registry;
}

}  // namespace

ffi::Registry& registry_with_library() {
  const ForkDelay delay;
  static ffi::Registry& filled = with_library(ffi::process_registry());
  return filled;
}

}  // namespace ferrule::runtime
