#pragma once

#include "library.h"

namespace ferrule::onednn {

struct Buffer {
  enum class Kind : uint8_t { Scratch, Constant, Input, Output };

  Kind kind = Kind::Scratch;
  size_t bytes = 0;
  size_t position = 0;  ///< Among the inputs or the outputs, or in bytes within the scratch memory.
  std::shared_ptr<const void> constant;
};

/// A tensor as it lies in one of a plan's buffers, all of which it fills.
struct View {
  size_t buffer = 0;
  Layout layout;
};

struct Call {
  std::variant<dnnl::primitive, Check> action;
  std::vector<std::pair<int, View>> arguments;  ///< By oneDNN's numbers, such as DNNL_ARG_SRC.
};

/// A network as primitives. Its inputs and outputs are row-major, and all else is laid out as the primitives prefer.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Call> calls;
  size_t scratch_bytes = 0;
};

/// Primitives are made for the number of threads that OpenMP has at the time. Throws if oneDNN lacks one.
Plan make_plan(const Network& network);

/// Lets scratch buffers share memory where they are not in use at the same time.
void place_scratch_buffers(Plan& plan);

}  // namespace ferrule::onednn
