#pragma once

#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/vectorise.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// The weights of a packed matmul as its kernel reads them. A panel has a vector lane for each of its columns, and each
/// lane holds a 32-bit word with the codes of consecutive steps. The steps are cut into runs that share a scale and a
/// zero point, and the last run is padded.
class PackedPanels {
 public:
  /// Whether the node is a packed matmul whose weights are constant, or from a constant stack, and whose blocks are
  /// whole words.
  static bool suit(const Node& node);
  /// For the group's anchor.
  explicit PackedPanels(KernelWriter& kernel);

  /// A run is a whole number of words and of vectors.
  static constexpr int run_multiple = 16;

  const TileShape tile;
  const int bits;
  const int codes_per_word;
  const int64_t run_length;
  const int64_t runs;

  Dim count() const;
  int64_t words_per_run() const { return run_length / codes_per_word; }
  int64_t padded_depth() const { return runs * run_length; }

  /// The int32 words of a run: those of all the panel's columns for its first steps, then for the next.
  loop::Buffer words(const loop::Expr& panel, const loop::Expr& run) const;
  /// Each vector of one of those words. The words further on are fetched meanwhile.
  std::vector<loop::Expr> load_words(const loop::Buffer& words, const loop::Expr& number) const;
  /// One of those vectors, shifted down by whole bytes. What comes in at the top is not zero.
  loop::Expr load_from_byte(const loop::Buffer& words, const loop::Expr& number, int vector, int byte) const;
  /// These give float32, for one vector of the panel's columns.
  loop::Expr scale(const loop::Expr& panel, const loop::Expr& run, const loop::Expr& vector) const;
  loop::Expr zero_point(const loop::Expr& panel, const loop::Expr& run, const loop::Expr& vector) const;
  /// Whether the zero points are known to be small integers.
  bool has_whole_zero_points() const;

  /// A loop over the vectors of a panel that hold any of the result's columns.
  void for_each_vector(const loop::Expr& panel, FunctionRef<void(const loop::Expr& vector, const Lanes&)> body) const;

  /// Writes a panel out in float32, for the register tile, in memory of the thread that runs this point of the code.
  loop::Buffer unpack(const loop::Expr& panel) const;

 private:
  loop::Buffer place_codes(Value codes) const;
  loop::Buffer place_parameter(Value parameter, int64_t block_size) const;
  loop::Expr load_parameter(const loop::Buffer& parameter, const loop::Expr& panel, const loop::Expr& run,
                            const loop::Expr& vector) const;

  KernelWriter& kernel_;

  loop::Buffer words_;
  loop::Buffer scales_;
  loop::Buffer zero_points_;
  loop::Expr only_zero_point_;  // In place of `zero_points_`.
};

}  // namespace ferrule::cpu
