#pragma once

#include <optional>

#include "loop/expr.h"

namespace ferrule {

/// What `index` grows by when `variable` grows by 1, if that is the same everywhere.
std::optional<loop::Expr> stride_along(const loop::Expr& index, const loop::Expr& variable);
/// Whether some load in `scalar` moves on to the next element when `variable` grows by 1.
bool reads_along(const loop::Expr& scalar, const loop::Expr& variable);

}  // namespace ferrule
