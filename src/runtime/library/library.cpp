#include "runtime/library/library.h"

namespace ferrule::runtime {

// One for each family, defined at the end of its file.
void add_detection_functions(ffi::Registry& registry);
void add_determinant_function(ffi::Registry& registry);
void add_fourier_function(ffi::Registry& registry);
void add_ngram_function(ffi::Registry& registry);
void add_regex_function(ffi::Registry& registry);
void add_sequence_functions(ffi::Registry& registry);
void add_sorting_functions(ffi::Registry& registry);
void add_string_functions(ffi::Registry& registry);
void add_tree_function(ffi::Registry& registry);

void add_library(ffi::Registry& registry) {
  add_detection_functions(registry);
  add_determinant_function(registry);
  add_fourier_function(registry);
  add_ngram_function(registry);
  add_regex_function(registry);
  add_sequence_functions(registry);
  add_sorting_functions(registry);
  add_string_functions(registry);
  add_tree_function(registry);
}

}  // namespace ferrule::runtime
