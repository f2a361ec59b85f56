#pragma once

#include "ffi/any.h"

namespace ferrule::ffi {

/// A vector of keys, and a matrix with a column for each. Both must own their elements.
struct ZippedRows {
  Tensor keys;
  Tensor rows;
};

/// A list with an item for each row, which is a list of the keys and that row. The items are made when they are first
/// asked for, since they cost more than the rest of a classifier's run and a reader that knows this has no need of
/// them.
Any zipped_list(ZippedRows zipped);

/// Null unless the value came from `zipped_list`.
const ZippedRows* zipped_rows_of(const Any& value);

}  // namespace ferrule::ffi
