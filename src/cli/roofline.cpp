#include "cli/roofline.h"

#include <algorithm>
#include <chrono>

#include "codegen/codegen.h"
#include "loop/builder.h"
#include "os/pages.h"
#include "os/resources.h"
#include "runtime/executable.h"

namespace ferrule::cli {
namespace {

using loop::Buffer;
using loop::Expr;

constexpr int trials = 8;

int lanes_of(const Target& target) { return target.vector_bytes / bytes_of(DType::F32); }

/// The best time of a parallel loop in which each task works on floats of its own, all of them 1 at first. A task
/// leaves its result in the first of them, so that its work cannot be optimised away.
double best_seconds(const Target& target, int threads, int64_t tasks, int64_t floats_per_task,
                    FunctionRef<std::vector<Expr>(loop::Builder&, const Buffer&)> write_sums) {
  loop::Function entry{"probe", {loop::variable("inputs", DType::Handle), loop::variable("weights", DType::Handle)}};
  loop::Builder code;
  // Weights may be read-only, so the only one holds the address of the floats.
  const Buffer weights{entry.parameters[1], DType::Handle};
  const Buffer all{code.let("floats", Buffer{weights[0], DType::Handle}[0])};
  code.parallel("task", tasks, [&](const Expr& task) {
    const Buffer own{code.let("own", all.advanced(task * floats_per_task).pointer)};
    const std::vector<Expr> sums = write_sums(code, own);
    Expr least = sums.front();
    for (const Expr& sum : sums) least = loop::min(least, sum);
    code.store(own, loop::ramp(0, 1, lanes_of(target)), least);
  });
  entry.body = code.finish();

  const std::shared_ptr<std::byte> memory = allocate_pages(tasks * floats_per_task * sizeof(float));
  std::fill_n(reinterpret_cast<float*>(memory.get()), tasks * floats_per_task, 1.0F);
  const Tensor address = Tensor::allocate(DType::I64, {});
  *address.mutable_data<int64_t>() = reinterpret_cast<int64_t>(memory.get());
  const runtime::Executable probe({codegen::compile({{std::move(entry)}}, target), {}, {address}}, threads);

  auto best = std::chrono::steady_clock::duration::max();
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    probe.run({});
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

double flops_per_second(const Target& target, int threads) {
  constexpr int64_t steps = 100'000;
  const int64_t tasks = int64_t{16} * threads;
  const int lanes = lanes_of(target);
  // So many independent sums hide the latency of each.
  const int64_t chains = target.vector_registers - 2;
  const auto write_sums = [&](loop::Builder& code, const Buffer& floats) {
    const auto vector = [&](int64_t number) { return floats[loop::ramp(number * lanes, 1, lanes)]; };
    const Expr one = code.let("one", vector(chains));
    std::vector<Expr> sums(chains);
    for (int64_t i = 0; i < chains; ++i) sums[i] = code.local("sum", vector(i));
    code.repeat("step", steps, [&](const Expr&) {
      for (const Expr& sum : sums) code.assign(sum, loop::multiply_add(sum, one, one));
    });
    return sums;
  };
  const auto flops = static_cast<double>(2 * tasks * steps * chains * lanes);
  return flops / best_seconds(target, threads, tasks, (chains + 1) * lanes, write_sums);
}

}  // namespace

double measure_arithmetic_limit(const Target& target, int threads) {
  const double together = flops_per_second(target, threads);
  const int cores = cores_among(std::min(threads, usable_processors()));
  if (cores == 1) return together;
  // For seconds at a time, a virtual machine's host may run two of its cores on one of its own. No slower clock
  // explains so large a loss, so the limit is then taken from one core.
  const double apart = cores * flops_per_second(target, 1);
  return together < 0.6 * apart ? apart : together;
}

double measure_memory_limit(const Target& target, int threads) {
  // A core has more reads under way along several streams than along one. Their odd length spreads them over the sets
  // of the caches.
  constexpr int64_t streams = 4;
  constexpr int64_t stream_floats = (256 << 10) + 272;
  const int64_t tasks = std::max(64, 4 * threads);
  const int lanes = lanes_of(target);
  const auto write_sums = [&](loop::Builder& code, const Buffer& floats) {
    std::vector<Expr> sums(streams);
    for (Expr& sum : sums) sum = code.local("sum", loop::constant({DType::F32, lanes}, 0));
    code.range("at", 0, stream_floats, lanes, [&](const Expr& at) {
      for (int64_t i = 0; i < streams; ++i) {
        code.assign(sums[i], sums[i] + floats[loop::ramp(at + i * stream_floats, 1, lanes)]);
      }
    });
    return sums;
  };
  const auto bytes = static_cast<double>(tasks * streams * stream_floats * sizeof(float));
  return bytes / best_seconds(target, threads, tasks, streams * stream_floats, write_sums);
}

}  // namespace ferrule::cli
