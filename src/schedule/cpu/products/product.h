#pragma once

#include <functional>
#include <span>

#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/vectorise.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// A batch of matrix products, described by where the operands come from and where the sums go. This is the
/// part that matmul and convolution share: blocking for the caches, threads and edges.
struct Product {
  Shape batch;
  Dim rows;
  Dim columns;
  Dim depth;  ///< In steps.
  TileShape tile;
  /// Whether the matrices of the batch lie side by side in each row, as the groups of a convolution do.
  bool batch_is_within_rows = false;

  std::function<Panel(const Index& batch, const loop::Expr& number)> panel;
  /// If so, each panel is followed in memory by the next.
  bool panels_are_constant = false;
  bool panels_are_narrow = false;  ///< Whether they hold float32 factors in half precision.
  /// Whether the caller keeps both operands in the cache, as a chain does, so that the product needs no blocks.
  bool stays_in_cache = false;

  /// Takes all `depth` steps of a tile.
  using Walk = std::function<void(RowReader& tile)>;
  /// Finds the given rows of the left operand, each of which is the same as the one before it or the next.
  std::function<Walk(const Index& batch, std::span<const loop::Expr> rows)> locate;
  /// The left operand's share of the cache for each row, if rows overlap; otherwise `depth` words.
  int64_t bytes_per_row = 0;

  std::function<void(const Index& batch, const loop::Expr& row, const Lanes& columns, const loop::Expr& sum)> store;
  int64_t store_cycles = 1;
  int stores_to_interleave = 1;  ///< In vectors. With more than one, `store` must suit `unroll_and_jam`.
  /// If given, it follows the stores of some whole rows. Only for a product that `stays_in_cache`.
  std::function<void(const loop::Expr& first, const loop::Expr& count)> finish_rows;

  /// Whether a run of `width` columns, which starts at a multiple of that, lies within the result.
  loop::Expr has_columns(const loop::Expr& first, int width) const;
};

/// With no more rows than this, only the speed of memory counts.
inline constexpr int64_t max_thin_rows = 2;
inline constexpr int64_t tasks_for_many_cores = 64;

/// True of a sentence, a decoder's step and a classifier's head, for which extra code pays; not of an image's pixels.
bool may_be_few(const Dim& rows);

/// For a product that stores the kernel's result through `epilogue`, and has constant panels. Where those are few
/// enough to go by rows, the epilogue's activation then takes each tile of rows in one pass.
void defer_activation(KernelWriter& kernel, Product& product, Epilogue& epilogue);

void write_product(KernelWriter& kernel, const Product& product);
/// The way that it takes for one or two rows and constant weights.
void write_row_by_row(KernelWriter& kernel, const Product& product);

}  // namespace ferrule::cpu
