// T.thread_binding, and the buffers and barriers that go with it.

#include <algorithm>

#include "loop/gpu.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "loop/walk.h"
#include "script/kernel_reader.h"

namespace ferrule::script {

using loop::Expr;
using Kind = Syntax::Kind;

namespace {

constexpr std::array<int64_t, 3> max_blocks = {(int64_t{1} << 31) - 1, 65535, 65535};
constexpr std::array<int64_t, 3> max_threads = {1024, 1024, 64};
constexpr int64_t max_local_bytes = 64 << 10;

bool uses(const std::vector<Expr>& variables, const Expr& pointer) {
  return std::ranges::count(variables, pointer.get(), &Expr::get) > 0;
}

void add_threads(Launch& launch, int axis, const Expr& count, const Syntax& call) {
  if (!count.integer()) throw call.error("the number of threads must be known when the kernel is compiled");
  if (*count.integer() > max_threads[axis]) {
    throw call.error("a block has at most {} threads along this axis, not {}", max_threads[axis], *count.integer());
  }
  launch.block_size[axis] = std::max(launch.block_size[axis], *count.integer());
  if (launch.thread_count() > loop::max_block_threads) {
    throw call.error("a block has at most {} threads, not {}", loop::max_block_threads, launch.thread_count());
  }
}

void add_blocks(Launch& launch, int axis, const Expr& count, const Syntax& call) {
  if (launch.grid[axis].defined()) throw call.error("a launch has only one loop over each axis of its blocks");
  for (const Expr& variable : loop::variables_in(count)) {
    if (variable->id > launch.lane->id) throw call.error("the number of blocks must be known before the launch starts");
  }
  if (count->bounds.min > max_blocks[axis]) throw call.error("this axis has at most {} blocks", max_blocks[axis]);
  launch.grid[axis] = count;
}

void add_memory(Launch& launch, const loop::Allocate& buffer, Position position) {
  int64_t& total = buffer.is_shared ? launch.shared_bytes : launch.local_bytes;
  total += (buffer.bytes + widest_gpu_access - 1) / widest_gpu_access * widest_gpu_access;
  if (const int64_t most = buffer.is_shared ? loop::max_shared_bytes : max_local_bytes; total > most) {
    throw error_at(position, fmt::format("this makes {} bytes of {} memory, and the most is {}", total,
                                         buffer.is_shared ? "shared" : "local", most));
  }
  if (buffer.is_shared) launch.shared_buffers.push_back(buffer);
}

}  // namespace

bool KernelReader::mentions_binding(const Syntax& syntax) const {
  return script.callee(syntax) == "thread_binding" ||
         std::ranges::any_of(syntax.children, [&](const Syntax& part) { return mentions_binding(part); });
}

void KernelReader::read_bound_loop(const Syntax& target, const Syntax& call, Statements body) {
  require_one_iteration(call);
  auto arguments = arguments_of(call, {"start", "stop", "thread", "annotations"}, 1);
  if (arguments[2] == nullptr) std::swap(arguments[1], arguments[2]);
  const Syntax& thread = resolved(arguments[2] != nullptr ? *arguments[2] : call);
  const std::optional<loop::LoopKind> kind = loop::binding_named(thread.text);
  const bool is_virtual = is_one_of(thread.text, {"vthread", "vthread.x", "vthread.y", "vthread.z"});
  if (!thread.is(Kind::String) || (!kind && !is_virtual)) {
    throw thread.error("expected an axis such as \"blockIdx.x\" or \"threadIdx.y\"");
  }
  const Expr first = arguments[1] != nullptr ? named("first", read_index(*arguments[0])) : Expr(int64_t{0});
  Expr count = named("extent", read_index(*arguments[arguments[1] != nullptr ? 1 : 0]) - first);
  if (!count->is_data) count = loop::simplify(count);
  if (count->bounds.max <= 0) return;

  const auto iteration = [&](const Expr& trip) {
    scoped([&] {
      ++scope.region;
      if (kind) {
        launch_->loop_positions[trip->id] = call.position;
        scope.launch = &*launch_;
        scope.thread_loops += loop::is_over_threads(*kind) ? 1 : 0;
      }
      bind_loop(target, first + trip, first);
      read_block(body);
    });
  };
  if (is_virtual) return code.repeat(name_in(target), count, iteration);
  const auto write_loop = [&] {
    (loop::is_over_threads(*kind) ? add_threads : add_blocks)(*launch_, loop::axis_of(*kind), count, call);
    code.bind(*kind, name_in(target), count, iteration);
  };
  if (launch_) return write_loop();
  launch_.emplace(Launch{call.position});
  launch_->body = code.capture(write_loop);
  write_launch(*launch_);
  launch_.reset();
}

void KernelReader::write_launch(Launch& launch) {
  const std::vector<Expr> used = loop::free_variables(launch.body);
  for (const auto& [buffer, position] : buffers_of_launches_) {
    if (!uses(used, buffer.pointer)) continue;
    add_memory(launch, buffer, position);
    if (!buffer.is_shared) launch.body.insert(launch.body.begin(), buffer);
  }
  check_blocks_are_independent(launch);
  synchronise(launch);
  for (size_t axis = 0; axis < 3; ++axis) {
    if (!launch.grid[axis].defined()) continue;
    check(launch.grid[axis] <= max_blocks[axis], launch.position,
          fmt::format("blockIdx.{} has at most {} blocks, not {{}}", "xyz"[axis], max_blocks[axis]),
          {launch.grid[axis]});
  }
  if (!has_gpu_) return write_for_cpu(launch, code);
  const loop::For outermost = loops_for_gpu(launch);
  launch_positions_[outermost.variable->id] = launch.position;
  code.append(outermost);
}

void KernelReader::finish_launches(loop::Block& body) const {
  const std::vector<Expr> used = loop::free_variables(body);
  for (const auto& [buffer, position] : buffers_of_launches_) {
    if (!uses(used, buffer.pointer)) continue;
    throw error_at(position, fmt::format("{} exists only inside T.thread_binding loops", buffer.pointer->name));
  }
  if (loop::has_launch(body)) keep_host_off_buffers(body, launch_positions_, definition.syntax.position);
}

bool KernelReader::allocate_for_launch(const Syntax& call, const Syntax* written_scope, const Expr& pointer,
                                       const Expr& bytes) {
  const char* usual = script.callee(call) == "alloc_local" ? "local" : "global";
  const std::string memory = written_scope != nullptr ? resolved(*written_scope).text : usual;
  if (!is_one_of(memory, {"", "global", "shared", "shared.dyn", "local"})) {
    throw written_scope->error("expected \"global\", \"shared\" or \"local\"");
  }
  const bool is_plain = memory.empty() || memory == "global";
  if (is_plain && !launch_) return false;
  if (!bytes.integer()) throw call.error("the size of this buffer must be known when the kernel is compiled");
  const loop::Allocate buffer{pointer, *bytes.integer(), is_plain ? scope.thread_loops == 0 : memory != "local"};
  if (!launch_) {
    buffers_of_launches_.emplace_back(buffer, call.position);
    return true;
  }
  add_memory(*launch_, buffer, call.position);
  if (!buffer.is_shared) code.append(buffer);
  if (is_plain && !buffer.is_shared) scope.plain_private_buffers[pointer->id] = scope.thread_loops;
  return true;
}

void KernelReader::read_barrier(const Syntax& call) {
  require_one_iteration(call);
  const Syntax& memory = resolved(*arguments_of(call, {"storage_scope"}, 1)[0]);
  if (!memory.is(Kind::String) || !is_one_of(memory.text, {"shared", "shared.dyn", "warp"})) {
    throw memory.error("expected \"shared\": only the threads of one block can wait for each other");
  }
  if (!launch_) throw call.error("a barrier belongs in a T.thread_binding loop");
  launch_->meeting_positions.push_back(call.position);
  code.barrier();
}

}  // namespace ferrule::script
