#pragma once

#include <memory>

#include "schedule/kernel/kernel_writer.h"

/// A chain takes a few rows at a time through all its stages, so what lies between them stays in the cache. The tiler
/// in chain.cpp owns the threads and the scratch memory, and each stage only computes the box that it is asked for.
namespace ferrule::cpu {

/// The usual tile heights divide it, and rows of a few thousand floats still fit in the second-level cache.
inline constexpr int64_t rows_per_box = 24;

/// A part of a tensor: one position on some axes, a range of rows, and the whole of the last axis.
struct Box {
  Axes fixed_axes;
  Index fixed;
  Axes row_axes;  ///< Rows are numbered in row-major order of these.
  loop::Expr first_row;
  loop::Expr rows;
};

/// A box of float32 in a thread's scratch memory.
struct BoxBuffer {
  loop::Buffer memory;
  Dim row_stride;

  loop::Buffer row(loop::Builder& code, const loop::Expr& number) const {
    return {code.let("row", memory.advanced(number * row_stride).pointer)};
  }
};

class StageWriter {
 public:
  struct Needs {
    Axes fixed_axes;  ///< The axes of its result that no box may span.
    Dim scratch = 0;  ///< In floats, for each thread.
    Dim row_length;   ///< The floats that it writes for a row. Undefined if it overwrites its input.
    int64_t row_cycles = 0;
    int64_t prepare_cycles = 0;
  };

  virtual ~StageWriter() = default;

  virtual Needs needs() const = 0;
  /// The box of the previous stage's result that a box of this one's is computed from. It may have more rows, as a
  /// window needs, and the tiler makes room for them.
  virtual Box input_for(Box box) const { return box; }
  /// Runs once in each task, whose boxes all have the fixed positions of `task`.
  virtual void prepare(const Box& task, const loop::Buffer& scratch) = 0;
  /// The first stage has no `input`, and reads memory. The last has no `output`, and writes the kernel's result.
  virtual void write(const Box& box, const BoxBuffer* input, const BoxBuffer* output) = 0;
};

/// For a float32 matmul and its epilogue. `is_first` says that it reads no other stage.
std::unique_ptr<StageWriter> matmul_stage(KernelWriter& kernel, const Stage& stage, bool is_first);
/// For work along the rows of `input`, between two other stages.
std::unique_ptr<StageWriter> rows_stage(KernelWriter& kernel, const Stage& stage, Value input);

}  // namespace ferrule::cpu
