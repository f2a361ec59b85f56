#pragma once

#include "graph/program.h"

namespace ferrule {

/// Throws an internal error unless:
/// - each value is defined once, before its uses, and in their region or one around it;
/// - each symbol is bound in the same way;
/// - each node's results have the types that its shape rule gives;
/// - the values of a region have distinct names (or none), and so have the program's outputs.
void verify_program(const Program& program);

}  // namespace ferrule
