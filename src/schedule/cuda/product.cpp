// Matrix products and convolutions.

#include "loop/simplify.h"
#include "schedule/cuda/generators.h"
#include "schedule/cuda/tiling.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

/// Where the depth is cut into parts, a second launch adds them up in order. Atomic additions would give other bits on
/// each run. A run reserves room for the parts ahead of the kernel, and so must know if it `may_take` this tiling.
void write_with(KernelWriter& kernel, const ProductForm& form, const Tiling& tiling, const Expr& may_take = true) {
  loop::Builder& code = kernel.code;
  const Shape results = {form.batch.size(), form.rows.size(), form.columns.size()};
  const Dim kept_parts = loop::select(may_take && tiling.parts > 1, tiling.parts, 0);
  const Stored partial = kernel.temporary({form.left.dtype(), {kept_parts, results[0], results[1], results[2]}});
  write_tiles(kernel, form, tiling, partial);
  code.when(loop::simplify(tiling.parts > 1), [&] {
    const Dim parts = code.let("parts", tiling.parts);
    const Lanes lanes = lanes_for(kernel.target, results);
    spread(code, results, lanes, [&](const Index& at) {
      const auto of_part = [&](const Expr& part) { return partial({part, at[0], at[1], at[2]}); };
      const std::vector<Expr> totals = reduce(code, loop::Operation::Add, lanes, parts, of_part);
      const Index position = form.position(at[0], at[1], at[2]);
      store_result(kernel, lanes, position, epilogue(kernel, lanes, position, totals));
    });
  });
}

/// Whether a run is better off with `large`: it is larger than the typical one, and has a tile for each multiprocessor.
Expr has_outgrown(const Tiling& typical, const Tiling& large, const ProductForm& form, const Target& target) {
  const bool are_alike = typical.parts.is(1) && typical.rows * typical.columns >= large.rows * large.columns;
  if (are_alike) return false;
  const Dim tiles = product(large.grid(form));
  return loop::simplify(tiles > std::max<int64_t>(target.multiprocessors - 1, 2 * loop::estimate(tiles)));
}

/// Tiles that are mostly empty cost more than sharing the factors saves.
bool is_worth_tiling(const ProductForm& form) {
  constexpr int64_t least_size = 8;
  const auto may_be_long = [](const JointAxis& axis) { return axis.size()->bounds.max >= least_size; };
  return may_be_long(form.rows) && may_be_long(form.columns) && may_be_long(form.depth);
}

/// Whether a run has too few rows for the `typical` tile, as when a decoder multiplies one token by its weights.
Expr has_few_rows(const Tiling& typical, const ProductForm& form) {
  const bool only_rows_vary = (form.batch.size() * form.columns.size() * form.depth.size()).integer().has_value();
  if (!only_rows_vary || form.rows.size().integer() || typical.rows == Tiling::least_rows) return false;
  // Rows that are few only in an empty run are not worth the code.
  loop::Substitution ones;
  for (const Expr& size : loop::variables_in(form.rows.size())) ones.emplace_back(size, int64_t{1});
  const Expr are_few = loop::simplify(form.rows.size() <= Tiling::least_rows);
  return !form.has_windows && value_at(are_few, ones).is(1) ? are_few : Expr(false);
}

}  // namespace

bool write_product(KernelWriter& kernel) {
  const std::optional<ProductForm> form = ProductForm::of(kernel);
  if (!form || !is_worth_tiling(*form)) return false;
  const Tiling typical = Tiling::best_for(*form, kernel.target);
  const Tiling large = Tiling::best_for_large(*form, kernel.target);
  const Expr is_small = has_few_rows(typical, *form);
  const auto write_small = [&] { write_with(kernel, *form, Tiling::best_for_small(*form, kernel.target), is_small); };
  kernel.code.when(is_small, write_small, [&] {
    kernel.code.when(
        has_outgrown(typical, large, *form, kernel.target), [&] { write_with(kernel, *form, large); },
        [&] { write_with(kernel, *form, typical); });
  });
  return true;
}

}  // namespace ferrule::cuda
