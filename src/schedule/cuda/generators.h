#pragma once

#include <optional>
#include <string>

#include "loop/stmt.h"
#include "schedule/kernel/kernel_writer.h"

/// Kernels for a GPU: scalar code in loops that are bound to blocks and threads.
namespace ferrule::cuda {

/// Writes a group of one stage, and returns the kind of kernel that it chose.
std::string write(KernelWriter& kernel);

/// For a reduction that is a matrix product in disguise. Returns false, having written nothing, for any other.
bool write_product(KernelWriter& kernel);
void write_reduction(KernelWriter& kernel);
void write_rows(KernelWriter& kernel);
/// For a `fused_attention` whose heads fit in registers. Returns false, having written nothing, for any other stage.
bool write_attention(KernelWriter& kernel);

/// Has each launch of a generated kernel begin by asking for its weights.
void prefetch_weights(Kernel& kernel);

/// Whether Ferrule has no code of its own for the function, so that a GPU cannot compute it.
bool needs_c_library(loop::Operation operation, DType dtype);

/// Why a GPU cannot run the kernel, if it cannot.
std::optional<std::string> obstacle_in(const loop::Function& kernel);

}  // namespace ferrule::cuda
