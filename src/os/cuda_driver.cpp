#include "os/cuda_driver.h"

#include <pthread.h>

#include <variant>

#include "os/shared_library.h"

namespace ferrule::cuda {
namespace {

/// CUDA 11.8, the first whose driver reads the PTX that Ferrule writes.
constexpr int oldest_version = 11080;

constexpr std::string_view update_driver = "update NVIDIA's driver to release 520 or later";
constexpr std::string_view avoid_fork =
    "start the process afresh (\"spawn\" in Python's multiprocessing), or fork before anything uses the GPU";

SharedLibrary library;
bool is_child = false;

void* find_function(const char* name) {
  if (void* function = library.find(name)) return function;
  throw unsupported_error("the CUDA driver is too old: it lacks {}", name).with_help(update_driver);
}

std::string name_of(Result result, const Driver& functions) {
  const char* name = nullptr;
  return functions.get_error_name.attempt(result, &name) == success ? name : fmt::format("error {}", result);
}

Error start_error(Result result, const Driver& functions) {
  if (result == no_device) {
    return unsupported_error("the CUDA driver finds no GPU")
        .with_help("check nvidia-smi and the variable CUDA_VISIBLE_DEVICES");
  }
  const Error error = unsupported_error("the CUDA driver does not start: {}", name_of(result, functions));
  if (result == stub_library) return error.with_help("take CUDA's folder of stubs out of LD_LIBRARY_PATH");
  // This is what a child is told when another library of its parent had started the driver.
  return error.with_help(result == not_initialized ? avoid_fork : "check that nvidia-smi works");
}

std::variant<Driver, Error> start() try {
  library = SharedLibrary::open("libcuda.so.1");
  if (!library) {
    return unsupported_error("there is no CUDA driver ({})", SharedLibrary::failure())
        .with_help("install NVIDIA's driver, or give the container access to the GPU");
  }
  const Driver functions{find_function};
  if (const Result result = functions.init.attempt(0)) return start_error(result, functions);
  int version = 0;
  if (const Result result = functions.get_version.attempt(&version)) return start_error(result, functions);
  if (version < oldest_version) {
    return unsupported_error("the CUDA driver is too old: it is for CUDA {}.{}, and 11.8 is needed", version / 1000,
                             version % 1000 / 10)
        .with_help(update_driver);
  }
  pthread_atfork(nullptr, nullptr, [] { is_child = true; });
  return functions;
} catch (const Error& error) {
  return error;
}

}  // namespace

bool has_forked() { return is_child; }

const Driver& driver() {
  if (is_child) {
    throw unsupported_error("the GPU cannot be used after fork, since the parent process had used it")
        .with_help(avoid_fork);
  }
  // Never destroyed: a thread may still be running a model at exit.
  static const auto* const outcome = new std::variant<Driver, Error>(start());
  if (const Error* error = std::get_if<Error>(outcome)) throw *error;
  return std::get<Driver>(*outcome);
}

Error error_of(Result result, const char* name) {
  const std::string what = fmt::format("{} gave {}", name, name_of(result, driver()));
  switch (result) {
    case out_of_memory:
      return resource_error("the GPU has too little free memory: {}", what)
          .with_help("free what other models and programs hold there");
    case device_unavailable:
      return resource_error("the GPU is not available: {}", what)
          .with_help("check with nvidia-smi whether another process has it to itself");
    case launch_lacks_room:
      return resource_error("a kernel needs more registers than a block has: {}", what)
          .with_help("give it fewer threads");
    case no_ptx_compiler:
      return unsupported_error("the CUDA driver cannot compile PTX: {}", what)
          .with_help("install the whole driver, with libnvidia-ptxjitcompiler");
    case unsupported_ptx: return unsupported_error("the CUDA driver is too old: {}", what).with_help(update_driver);
    default:
      return internal_error("the GPU failed: {}", what)
          .with_help("if later runs fail too, start the process again: CUDA does not recover from some faults");
  }
}

}  // namespace ferrule::cuda
