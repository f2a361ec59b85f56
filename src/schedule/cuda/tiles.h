#pragma once

#include "schedule/cuda/tiling.h"

namespace ferrule::cuda {

/// One launch, with a block for each part of each tile. In a run that has several parts, it leaves their sums in
/// `partial`, by part, batch, row and column. Otherwise it writes the kernel's result.
void write_tiles(KernelWriter& kernel, const ProductForm& form, const Tiling& tiling, const Stored& partial);

}  // namespace ferrule::cuda
