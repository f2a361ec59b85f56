#pragma once

#include <string>

#include "schedule/kernel/kernel_writer.h"

/// Kernels for a GPU: scalar code in loops that are bound to blocks and threads.
namespace ferrule::cuda {

/// Writes any group but an attention, and returns the kind of kernel that it chose.
std::string write(KernelWriter& kernel);

/// For a reduction that is a matrix product in disguise. Returns false, having written nothing, for any other.
bool write_product(KernelWriter& kernel);
void write_reduction(KernelWriter& kernel);
void write_rows(KernelWriter& kernel);

/// Has each launch of a generated kernel begin by asking for its weights.
void prefetch_weights(Kernel& kernel);

}  // namespace ferrule::cuda
