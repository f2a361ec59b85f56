#include "schedule/cuda/tiling_cost.h"

#include <algorithm>
#include <cmath>

#include "loop/gpu.h"
#include "loop/simplify.h"

namespace ferrule::cuda {
namespace {

/// What a multiprocessor has.
namespace available {
constexpr double schedulers = 4;
constexpr double registers = 65536;
constexpr double shared_bytes = 200 << 10;
constexpr double warps = 64;
constexpr double bytes_per_cycle = 48;  // From the second-level cache.
}  // namespace available

/// In instructions of one thread.
namespace work {
constexpr double slab = 48;
constexpr double load = 21;
constexpr double window_load = 27;
constexpr double result = 18;
}  // namespace work

/// The same, for what depends on the arithmetic. An instruction of the tensor cores counts as several.
struct Multiplying {
  double term;    ///< For each step of each sum.
  double factor;  ///< To read one, and to round or split it.
};

constexpr Multiplying work_of(Arithmetic arithmetic) {
  switch (arithmetic) {
    case Arithmetic::Tf32: return {0.2, 2.4};
    case Arithmetic::SplitTf32: return {0.52, 5.4};
    default: return {1, 1.0 / Lanes::most};
  }
}

/// In cycles.
namespace latency {
constexpr double slab = 60;
constexpr double block = 1200;
constexpr double second_launch = 2600;
constexpr double partial_sum = 1.0 / 310;
constexpr double shared_read = 0.8;  // Of one factor by a warp.
}  // namespace latency

/// The most is 255, and the count below may fall a little short.
constexpr double most_thread_registers = 240;
constexpr double most_window_loads = 8;

double real(int64_t count) { return static_cast<double>(count); }
double ceil_div(double total, double share) { return std::ceil(total / share); }

double grown(const Dim& size, double growth) {
  return std::max({std::min(real(loop::estimate(size)) * growth, real(size->bounds.max)), real(size->bounds.min), 1.0});
}

int lanes_of(const JointAxis& lines, const JointAxis& depth, const loop::Expr& factor) {
  return Lanes::dividing((is_along_lines(lines, depth, factor) ? lines : depth).size()).count();
}

double warps_of(const Tiling& tiling) { return real(tiling.threads()) / loop::warp_size; }

}  // namespace

TilingCost::TilingCost(const ProductForm& form, const Target& target, double growth)
    : multiprocessors_(target.multiprocessors),
      batch_(grown(form.batch.size(), growth)),
      rows_(grown(form.rows.size(), growth)),
      columns_(grown(form.columns.size(), growth)),
      depth_(grown(form.depth.size(), growth)),
      element_bytes_(bytes_of(form.left.dtype())),
      left_lanes_(lanes_of(form.rows, form.depth, form.left)),
      right_lanes_(lanes_of(form.columns, form.depth, form.right)),
      has_windows_(form.has_windows) {}

double TilingCost::left_loads(const Tiling& tiling) const {
  return ceil_div(real(tiling.rows * tiling.slab_depth()), real(tiling.threads() * left_lanes_));
}

double TilingCost::right_loads(const Tiling& tiling) const {
  return ceil_div(real(tiling.columns * tiling.slab_depth()), real(tiling.threads() * right_lanes_));
}

double TilingCost::thread_registers(const Tiling& tiling) const {
  const bool is_split = tiling.arithmetic == Arithmetic::SplitTf32;
  // A split product has fresh sums on their way into the lasting ones.
  const double sums = real(tiling.sums_per_thread()) * ((tiling.carries_sums ? 2 : 1) + (is_split ? 1 : 0));
  const int64_t reads_at_once = is_split ? tiling.slice_depth / tiling.steps_per_read() : 1;
  const double factors =
      (tiling.uses_tensor_cores() ? 4.4 : 3) * real(reads_at_once * (tiling.thread_rows + tiling.read_columns()));
  // A load holds its elements and its address, and in a window its position too.
  const double fetching =
      left_loads(tiling) * (left_lanes_ + (has_windows_ ? 5 : 2)) + right_loads(tiling) * (right_lanes_ + 2);
  return ceil_div(real(element_bytes_), 4) * (sums + factors + fetching) + 16;
}

bool TilingCost::fits(const Tiling& tiling) const {
  const double share = available::registers / real(tiling.threads()) * most_thread_registers / 256;
  return thread_registers(tiling) <= std::min(share, most_thread_registers) &&
         tiling.shared_elements() * element_bytes_ <= loop::max_shared_bytes &&
         (!has_windows_ || left_loads(tiling) <= most_window_loads);
}

double TilingCost::wave_cycles(const Tiling& tiling, double blocks, double slabs) const {
  if (blocks == 0) return 0;
  const double warps = blocks * warps_of(tiling);
  const double sums = real(tiling.sums_per_thread());
  const int64_t reads = tiling.slice_depth / tiling.steps_per_read();
  const double factors = real(reads * Lanes::most * (tiling.thread_rows + tiling.read_columns()));
  const double fetching =
      left_loads(tiling) * (has_windows_ ? work::window_load : work::load) + right_loads(tiling) * work::load;
  const Multiplying each = work_of(tiling.arithmetic);
  const double multiplying = real(tiling.slice_depth) * sums * each.term + factors * each.factor;
  const double instructions = slabs * (multiplying + fetching + work::slab) + sums * work::result;

  // Any of four things may set the pace, and where they are close they hinder each other.
  const double issuing = instructions * ceil_div(warps, available::schedulers);
  const double reading_shared = warps * slabs * factors * latency::shared_read;
  const double bytes = blocks * slabs * real((tiling.rows + tiling.columns) * tiling.slab_depth() * element_bytes_);
  const double one_thread = instructions + slabs * latency::slab + latency::block;
  return std::hypot(std::hypot(issuing, reading_shared), bytes / available::bytes_per_cycle, one_thread);
}

double TilingCost::cycles(const Tiling& tiling, int64_t parts) const {
  const double blocks =
      real(parts) * batch_ * ceil_div(rows_, real(tiling.rows)) * ceil_div(columns_, real(tiling.columns));
  const double slabs = ceil_div(ceil_div(depth_, real(tiling.slab_depth())), real(parts));
  const double each = ceil_div(blocks, multiprocessors_);
  const double at_once = std::floor(std::min({available::registers / real(tiling.threads()) / thread_registers(tiling),
                                              available::shared_bytes / real(tiling.shared_elements() * element_bytes_),
                                              available::warps / warps_of(tiling)}));
  const double waves = std::floor(each / at_once) * wave_cycles(tiling, at_once, slabs) +
                       wave_cycles(tiling, std::fmod(each, at_once), slabs);
  if (parts == 1) return waves;
  return waves + latency::second_launch + blocks * real(tiling.rows * tiling.columns) * latency::partial_sum;
}

}  // namespace ferrule::cuda
