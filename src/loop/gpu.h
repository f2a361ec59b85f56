#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "loop/stmt.h"
#include "target/target.h"

/// Loops that are bound to a GPU's blocks and threads.
///
/// An outermost loop over blocks is a launch. Loops over its other axes follow at once, with extents that do not depend
/// on each other. Every thread of a block runs all that is inside them, and a loop over threads only gives the thread's
/// position a name: it skips those past its extent, and implies no barrier. Bound loops count from 0 in steps of 1, and
/// the number of threads is a constant.
namespace ferrule::loop {

inline constexpr int64_t warp_size = 32;
/// How a WarpProduct divides a warp.
inline constexpr int64_t warp_groups = 8;
inline constexpr int64_t group_members = 4;
/// The bits of a float32 that TF32 keeps.
inline constexpr uint32_t tf32_bits = 0xffffe000;
inline constexpr int64_t max_block_threads = 1024;
/// The most that a block may allocate without asking the driver for more.
inline constexpr int64_t max_shared_bytes = 48 << 10;
/// An innermost loop with up to this many trips is unrolled. A thread runs its instructions in order, so only in
/// straight code can it wait for several loads at once.
inline constexpr int64_t most_unrolled_trips = 16;

constexpr bool is_over_blocks(LoopKind kind) { return kind >= LoopKind::BlockX && kind <= LoopKind::BlockZ; }
constexpr bool is_over_threads(LoopKind kind) { return kind >= LoopKind::ThreadX; }
constexpr bool is_bound(LoopKind kind) { return kind >= LoopKind::BlockX; }
/// Of a bound loop: 0 for x, 1 for y and 2 for z.
constexpr int axis_of(LoopKind kind) { return (static_cast<int>(kind) - static_cast<int>(LoopKind::BlockX)) % 3; }

/// CUDA's names: "blockIdx.x", "threadIdx.y".
std::string_view name_of(LoopKind bound);
std::optional<LoopKind> binding_named(std::string_view name);

/// The threads of a block along each axis: the largest extent of the loops over them.
std::array<int64_t, 3> block_size_of(const Block& body);
bool is_launch(const Stmt& stmt);
bool has_launch(const Block& body);

/// Moves each launch into a function of its own, and leaves a call of the service "launch" that names
/// it by its place in the result. The parameters of those functions are all int64s or addresses.
std::vector<Function> outline_launches(Module& module);

/// What an access at `index` is known to be aligned to, in bytes, if its pointer is aligned to the widest access. A GPU
/// moves a vector in one instruction only if that is the vector's size.
int64_t alignment_of(DType dtype, const Expr& index);

}  // namespace ferrule::loop
