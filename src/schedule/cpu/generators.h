#pragma once

#include <span>
#include <string_view>

#include "schedule/kernel_writer.h"

namespace ferrule::cpu {

/// Writes one family of kernels as explicit vector code.
struct Generator {
  std::string_view name;
  bool (*accepts)(const KernelWriter& kernel);
  void (*write)(KernelWriter& kernel);
};

// One file each, but for the integer forms.
extern const Generator attention_generator;
extern const Generator matmul_generator;
extern const Generator packed_integer_matmul_generator;
extern const Generator packed_matmul_generator;
extern const Generator integer_matmul_generator;
extern const Generator winograd_generator;
extern const Generator convolution_generator;
extern const Generator integer_convolution_generator;
extern const Generator windows_generator;
extern const Generator reduction_generator;
extern const Generator rows_generator;
extern const Generator concat_generator;
extern const Generator elementwise_generator;

/// A group goes to the first that accepts it.
std::span<const Generator> generators();

}  // namespace ferrule::cpu
