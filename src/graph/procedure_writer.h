#pragma once

#include <optional>

#include "graph/type.h"
#include "loop/builder.h"

namespace ferrule {

/// What an operator with loops of its own writes them with. This one makes them serial, and a GPU's spreads them.
class ProcedureWriter {
 public:
  using Body = FunctionRef<void(const Index&)>;

  explicit ProcedureWriter(loop::Builder& code) : code(code) {}
  virtual ~ProcedureWriter() = default;

  loop::Builder& code;

  /// Runs `body` at every position of a shape, in any order or at once, and is done before the next statement starts.
  /// Positions that differ only on `ordered_axis` keep their order.
  virtual void for_each(const Shape& shape, std::optional<int64_t> /*ordered_axis*/, Body body) {
    code.grid(shape, body);
  }
};

}  // namespace ferrule
