#pragma once

#include "schedule/cpu/strided.h"

/// Operands as the register tile reads them: narrow factors side by side in 32-bit words.
namespace ferrule::cpu {

/// `x` in a type that holds all its values. This undoes a widening cast.
Operand narrowed(const Operand& x, DType dtype);

/// The elements of `x` along `axis`, packed into int32 words. The axis is cut into `groups` runs, each of which is
/// filled up to whole words with zeros. An operand of 32-bit elements is returned as it is.
Operand as_words(const Operand& x, int64_t axis, int64_t groups = 1);

/// The same in memory, with neighbouring words next to each other: where `x` lies if it can be, and else in a copy.
Strided words_in_memory(KernelWriter& kernel, const Operand& x, int64_t axis, int64_t groups = 1);

}  // namespace ferrule::cpu
