#include "runtime/cuda/functions.h"
#include "runtime/library/library.h"

namespace ferrule::runtime {

ffi::Registry& registry_with_library() {
  static std::once_flag once;
  std::call_once(once, [] {
    add_library(ffi::process_registry());
    cuda::add_functions(ffi::process_registry());
  });
  return ffi::process_registry();
}

}  // namespace ferrule::runtime
