#include "runtime/library/library.h"

#include <algorithm>

#include "os/fork.h"
#include "runtime/cuda/functions.h"
#include "runtime/cuda/tensors.h"

namespace ferrule::runtime {

// One for each family, defined at the end of its file.
void add_detection_functions(ffi::Registry& registry);
void add_determinant_function(ffi::Registry& registry);
void add_fourier_function(ffi::Registry& registry);
void add_hashing_functions(ffi::Registry& registry);
void add_ngram_function(ffi::Registry& registry);
void add_regex_function(ffi::Registry& registry);
void add_sequence_functions(ffi::Registry& registry);
void add_sorting_functions(ffi::Registry& registry);
void add_string_functions(ffi::Registry& registry);
void add_tokenizer_function(ffi::Registry& registry);
void add_tree_function(ffi::Registry& registry);

namespace {

void add_library(ffi::Registry& registry) {
  add_detection_functions(registry);
  add_determinant_function(registry);
  add_fourier_function(registry);
  add_hashing_functions(registry);
  add_ngram_function(registry);
  add_regex_function(registry);
  add_sequence_functions(registry);
  add_sorting_functions(registry);
  add_string_functions(registry);
  add_tokenizer_function(registry);
  add_tree_function(registry);
}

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
