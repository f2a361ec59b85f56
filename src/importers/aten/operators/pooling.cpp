#include <algorithm>

#include "importers/aten/operators/shared.h"
#include "importers/common/layers.h"
#include "ops/nn/pool.h"

namespace ferrule::aten {
namespace {

using namespace ops;

Pooling pooling_of(Call node, int64_t rank) {
  const Axes window = node.per_axis("kernel_size", rank, {});
  const Shape padding = to_shape(node.per_axis("padding", rank, {0}));
  return {{node.per_axis("stride", rank, window), node.per_axis("dilation", rank, {1}), padding, padding},
          window,
          node.flag("ceil_mode")};
}

Values pool_maxima(Call node, Value x) {
  const Pooling settings = pooling_of(node, x.rank() - 2);
  if (node.result_count() < 2) return {max_pool(settings, x)};
  return {max_pool(settings, x), arg_max_pool(settings, x)};
}

Values pool_averages(Call node, Value x) {
  Pooling settings = pooling_of(node, x.rank() - 2);
  if (!node.has("divisor_override")) return {average_pool({settings, node.flag("count_include_pad", true)}, x)};
  // With all the padding counted, each window is divided by its whole size.
  const std::vector<WindowAxis> windows = settings.windows(x);
  std::ranges::transform(windows, settings.after.begin(), &WindowAxis::after);
  settings.ceil_mode = false;
  const Value sums =
      average_pool({settings, true}, widened(x)) * size_like(widened(x), product(to_shape(settings.window)));
  return {sums / node.real("divisor_override")};
}

Axes window_counts(Call node, Value x) {
  const Axes counts = node.per_axis("output_size", x.rank() - 2, {});
  if (std::ranges::any_of(counts, [](int64_t count) { return count < 1; }))
    throw unsupported_error("its result is empty");
  return counts;
}

Values pool_averages_adaptively(Call node, Value x) {
  if (same(simplified(node.sizes("output_size")), spatial_shape(x))) return {x};
  return {idioms::adaptive_pool(widened(x), window_counts(node, x), /*is_max=*/false)};
}

/// It gives no positions.
Values pool_maxima_adaptively(Call node, Value x) {
  return {idioms::adaptive_pool(x, window_counts(node, x), /*is_max=*/true)};
}

}  // namespace

void add_pooling_converters(ConverterTable& table) {
  // The "#" in the names stands for the number of spatial axes.
  const auto add = [&](std::string names, int64_t rank, Values (*pool)(Call, Value)) {
    std::ranges::replace(names, '#', static_cast<char>('0' + rank));
    table.add(names,
              [=](Call node) { return with_batch(node.tensor(), rank, [&](Value x) { return pool(node, x); }); });
  };
  for (const int64_t rank : {1, 2, 3}) {
    add("max_pool#d max_pool#d_with_indices", rank, pool_maxima);
    add("avg_pool#d", rank, pool_averages);
    add("adaptive_avg_pool#d", rank, pool_averages_adaptively);
    if (rank > 1) add("_adaptive_avg_pool#d", rank, pool_averages_adaptively);
    add("adaptive_max_pool#d", rank, pool_maxima_adaptively);
  }
}

}  // namespace ferrule::aten
