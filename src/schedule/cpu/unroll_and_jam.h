#pragma once

#include "loop/builder.h"

namespace ferrule::cpu {

/// A loop over [0, count) that takes `factor` iterations at a time, a power of two, and computes what they store as one
/// wide vector. See `vectors_to_interleave` for why.
///
/// `body` may only name values and store one vector, which no iteration reads. To make up the number the last iteration
/// is repeated.
void unroll_and_jam(loop::Builder& code, const loop::Expr& count, int factor, loop::Builder::LoopBody body);

}  // namespace ferrule::cpu
