#pragma once

#include <span>
#include <string>

#include "base/tensor.h"

namespace ferrule::onnx {

/// A deterministic automaton, laid out as runtime/library/tokenizer.cpp describes.
struct RegexAutomaton {
  Tensor starts;
  Tensor table;
};

/// Throws for a pattern that `parse_regex` refuses, or that takes too many states.
RegexAutomaton automaton_for(std::span<const std::string> patterns);

}  // namespace ferrule::onnx
