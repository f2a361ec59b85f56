#pragma once

#include <span>
#include <vector>

#include "runtime/port.h"
#include "runtime/settings.h"

namespace ferrule::runtime {

/// Decides which outputs of a run the kernels write straight into the caller's buffers.
///
/// No buffer is written to unless all are large enough, so one is used only once every size is known. Nor is one that
/// overlaps an input or another buffer. `fill_buffers` copies whatever is left.
class OutputBuffers {
 public:
  /// `buffers` is empty, or has an item for each of `outputs`. It and `inputs` must outlive the run.
  void start(std::span<const OutputBuffer> buffers, std::span<const Port> outputs, std::span<const ffi::Any> inputs);
  /// Notes the size that an output will have.
  void expect(size_t output, int64_t bytes);
  /// The caller's memory for this output, or null if it needs memory of its own.
  std::byte* memory_for(size_t output, DType dtype, int64_t bytes);
  /// The same, if the output's buffer starts where an input does and the two overlap nothing else. It is given before
  /// all sizes are known, so what is written to it must be undone unless `can_hold` the outputs.
  std::byte* memory_shared_by(size_t output, size_t input, int64_t bytes);
  bool can_hold(std::span<const ffi::Any> outputs) const;

 private:
  bool is_apart_from_buffers(size_t output, std::span<const std::byte> memory) const;

  std::span<const OutputBuffer> buffers_;
  std::span<const ffi::Any> inputs_;
  std::vector<bool> fits_;  ///< For each output, whether that is known so far.
  size_t doubtful_count_ = 0;
};

/// Copies the outputs that are not in their buffers yet. Each is none, or a tensor of numbers that its buffer can hold.
void fill_buffers(std::span<const OutputBuffer> buffers, std::span<ffi::Any> outputs);

}  // namespace ferrule::runtime
