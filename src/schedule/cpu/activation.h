#pragma once

#include "loop/builder.h"

namespace ferrule::cpu {

/// The end of an epilogue, where that is an elementary function of one number, as SiLU and GELU are. Such a function is
/// one long chain of operations, which a tile has too few vectors to keep under way. So it is applied in place to the
/// results of many tiles, while they are still in the cache.
struct Activation {
  loop::Expr input;  ///< The only variable in `value`.
  loop::Expr value;
  int lanes;

  void apply(loop::Builder& code, const loop::Buffer& run, const loop::Expr& count) const;
};

}  // namespace ferrule::cpu
