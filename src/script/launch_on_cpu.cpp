// A launch for a machine with no GPU. Barriers lie only where all threads go the same way, so the branches and loops
// around them can be run once for the whole block.

#include <algorithm>
#include <utility>

#include "base/tensor.h"
#include "loop/gpu.h"
#include "loop/traverse.h"
#include "loop/walk.h"
#include "script/launch.h"

namespace ferrule::script {

using namespace loop;

namespace {

class BlockWriter {
 public:
  explicit BlockWriter(const Launch& launch) : launch_(launch) {}

  void write(Builder& code) {
    // A variable needs a home if code after a barrier uses it, which the first writing finds out.
    write_block(launch_.body);
    code_ = {};
    for (const Allocate& shared : launch_.shared_buffers) {
      code_.append(Let{shared.pointer, reserve(shared.bytes)});
    }
    write_block(launch_.body);
    if (scratch_bytes_ > 0) code.append(CallService{"scratch", {scratch_bytes_}, scratch_});
    for (Stmt& stmt : code_.finish()) code.append(std::move(stmt));
  }

 private:
  Expr reserve(int64_t bytes) {
    constexpr auto line = static_cast<int64_t>(buffer_alignment);
    const int64_t offset = std::exchange(scratch_bytes_, scratch_bytes_ + (bytes + line - 1) / line * line);
    return Buffer{scratch_, DType::U8}.advanced(offset).pointer;
  }

  /// Where a thread keeps a variable or a buffer from one loop over the threads to the next.
  Buffer home_of(const Expr& variable, const Expr& thread) {
    const int64_t bytes = bytes_of_own_.at(variable->id);
    const auto [home, is_new] = homes_.try_emplace(variable->id);
    if (is_new) home->second = reserve(bytes * launch_.thread_count());
    return {Buffer{home->second, DType::U8}.advanced(thread * bytes).pointer, variable.dtype()};
  }

  static Expr lanes_of(const Expr& variable) { return ramp(int64_t{0}, int64_t{1}, variable.lanes()); }

  Expr kept(const Expr& variable, const Expr& thread) {
    const Buffer home = home_of(variable, thread);
    return variable.dtype() == DType::Handle ? home.pointer : home[lanes_of(variable)];
  }

  void note_own(const Expr& variable, int64_t bytes = 0) {
    bytes_of_own_[variable->id] =
        variable.dtype() == DType::Handle ? bytes : bytes_of(variable.dtype()) * variable.lanes();
  }

  /// For a value that is the same in all threads.
  Expr in_first_thread(const Expr& value) {
    Substitution values;
    for (const Expr& variable : variables_in(value)) {
      if (bytes_of_own_.contains(variable->id)) values.emplace_back(variable, kept(variable, int64_t{0}));
    }
    return substitute(value, values);
  }

  void write_for_each_thread(Block stretch) {
    if (stretch.empty()) return;
    const Expr thread = launch_.thread_number();
    Block body = {Let{launch_.lane, thread % warp_size}};
    std::vector<Expr> changed;
    for (const Expr& variable : free_variables(stretch)) {
      if (!bytes_of_own_.contains(variable->id)) continue;
      body.emplace_back(Let{variable, kept(variable, thread)});
      if (variable->is_mutable) changed.push_back(variable);
    }
    for (Stmt& stmt : stretch) {
      if (const auto* let = std::get_if<Let>(&stmt)) {
        note_own(let->variable);
        if (homes_.contains(let->variable->id)) changed.push_back(let->variable);
      } else if (const auto* allocate = std::get_if<Allocate>(&stmt)) {
        note_own(allocate->pointer, allocate->bytes);
        if (homes_.contains(allocate->pointer->id)) stmt = Let{allocate->pointer, kept(allocate->pointer, thread)};
      }
      body.push_back(std::move(stmt));
    }
    for (const Expr& variable : changed) {
      body.emplace_back(Store{home_of(variable, thread).pointer, lanes_of(variable), variable});
    }
    for (size_t axis = 0; axis < 3; ++axis) {
      if (launch_.block_size[axis] == 1) continue;
      body = {For{launch_.thread[axis], int64_t{0}, launch_.block_size[axis], 1, LoopKind::Serial, std::move(body)}};
    }
    for (Stmt& stmt : body) code_.append(std::move(stmt));
  }

  Block written(const Block& block) {
    return code_.capture([&] { write_block(block); });
  }

  void write_block(const Block& block) {
    Block stretch;
    const auto end_stretch = [&] { write_for_each_thread(std::exchange(stretch, {})); };
    for (const Stmt& stmt : block) {
      if (const auto* shuffle = std::get_if<WarpShuffle>(&stmt)) {
        const Expr& given = given_to_.try_emplace(shuffle->result->id, variable("given", DType::U32)).first->second;
        stretch.emplace_back(Let{given, shuffle->value});
        end_stretch();
        const Expr warp = floor_div(launch_.thread_number(), warp_size);
        stretch.emplace_back(Let{shuffle->result, kept(given, warp * warp_size + cast(DType::I64, shuffle->lane))});
      } else if (has_statement<Barrier, WarpShuffle>({stmt})) {
        end_stretch();
        write_around_meeting(stmt);
      } else {
        stretch.push_back(stmt);
      }
    }
    end_stretch();
  }

  void write_around_meeting(const Stmt& stmt) {
    if (const auto* loop = std::get_if<For>(&stmt)) {
      code_.append(For{loop->variable, in_first_thread(loop->begin), in_first_thread(loop->end), loop->step, loop->kind,
                       written(loop->body)});
    } else if (const auto* repeat = std::get_if<While>(&stmt)) {
      code_.append(While{in_first_thread(repeat->condition), written(repeat->body)});
    } else if (const auto* branch = std::get_if<If>(&stmt)) {
      code_.append(If{in_first_thread(branch->condition), written(branch->then_body), written(branch->else_body)});
    }
  }

  const Launch& launch_;
  Builder code_;
  const Expr scratch_ = variable("scratch", DType::Handle);
  int64_t scratch_bytes_ = 0;
  // By the ids of variables.
  std::map<uint64_t, int64_t> bytes_of_own_;  ///< Those that each thread has for itself.
  std::map<uint64_t, Expr> homes_;
  std::map<uint64_t, Expr> given_to_;  ///< What the threads give to a shuffle.
};

}  // namespace

void write_for_cpu(const Launch& launch, Builder& code) {
  std::array<Expr, 3> grid;
  std::ranges::transform(launch.grid, grid.begin(), [&](const Expr& blocks) {
    return blocks.defined() ? code.let("blocks", max(blocks, 0)) : Expr(int64_t{1});
  });
  code.parallel("block", grid[0] * grid[1] * grid[2], [&](Expr number) {
    for (size_t axis = 0; axis < 3; ++axis) {
      if (launch.grid[axis].defined()) code.append(Let{launch.block[axis], number % grid[axis]});
      number = floor_div(number, grid[axis]);
    }
    BlockWriter(launch).write(code);
  });
}

}  // namespace ferrule::script
