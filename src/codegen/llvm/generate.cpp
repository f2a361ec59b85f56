#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <mutex>
#include <numeric>
#include <optional>
#include <shared_mutex>
#include <utility>

#include "codegen/library.h"
#include "codegen/llvm/functions.h"
#include "codegen/llvm/machine.h"
#include "loop/walk.h"

namespace ferrule::codegen {
namespace {

/// Functions that are compiled together, as one LLVM module.
struct Unit {
  bool is_cold = false;
  std::vector<const loop::Function*> functions;
  int64_t cost = 0;  ///< About the number of optimised instructions that take as long to compile.
};

/// Enough to hide the fixed cost of an LLVM module, and little enough to keep several threads busy.
constexpr int64_t unit_cost = 1500;
constexpr int64_t cold_speedup = 8;

/// Held shared to compile, and alone to link.
std::shared_mutex llvm_mutex;

int64_t cost_of(const loop::Function& function) {
  int64_t cost = 50;
  for_each_statement(function.body, [&](const loop::Stmt&) { ++cost; });
  for_each_node(function.body, [&](const loop::Expr& node) { cost += is_transcendental(node.operation()) ? 25 : 1; });
  return function.is_cold ? cost / cold_speedup : cost;
}

/// The costliest first, so that the threads finish together. The number of threads plays no part.
std::vector<Unit> split_into_units(const loop::Module& module) {
  std::vector<Unit> units;
  for (const bool is_cold : {true, false}) {
    for (const loop::Function& function : module.functions) {
      if (function.is_cold != is_cold) continue;
      if (units.empty() || units.back().is_cold != is_cold || units.back().cost >= unit_cost)
        units.push_back({is_cold});
      units.back().functions.push_back(&function);
      units.back().cost += cost_of(function);
    }
  }
  std::stable_sort(units.begin(), units.end(), [](const Unit& a, const Unit& b) { return a.cost > b.cost; });
  return units;
}

/// Calls `compile(task, thread)` for each task, on up to `threads` threads, the caller's included.
void for_each_task(size_t task_count, int threads, const Host& host, FunctionRef<void(size_t, int)> compile) {
  std::atomic<size_t> next = 0;
  const auto work = [&](int thread) {
    try {
      for (size_t task = next++; task < task_count; task = next++) {
        host.cancellation_point();
        host.delaying_forks([&] {
          const std::shared_lock lock(llvm_mutex);
          compile(task, thread);
        });
      }
    } catch (...) {
      next = task_count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (int thread = 1; thread < threads && std::cmp_less(thread, task_count); ++thread) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, thread));
  }
  work(0);
  for (std::future<void>& helper : helpers) helper.get();
}

std::vector<std::string> compile_units(const loop::Module& module, const Target& target, const Options& options,
                                       const Host& host) {
  const Symbols symbols(module);
  const std::vector<Unit> units = split_into_units(module);
  std::vector<std::string> results(units.size());
  std::vector<std::array<std::optional<Machine>, 2>> machines(options.threads);
  for_each_task(units.size(), options.threads, host, [&](size_t i, int thread) {
    std::optional<Machine>& machine = machines[thread][units[i].is_cold ? 1 : 0];
    if (!machine) machine.emplace(target, units[i].is_cold);
    Ir ir(target);
    machine->prepare(ir);
    for (const loop::Function* function : units[i].functions) emit_function(ir, *function, symbols);
    results[i] = machine->translate(ir, options);
  });
  return results;
}

/// PTX 7.8 is the first that knows sm_90, and needs the driver of CUDA 11.8.
Target device_of(const Target& target) {
  return {.name = target.name,
          .triple = "nvptx64-nvidia-cuda",
          .cpu = fmt::format("sm_{}", compute_capability_of(target)),
          .features = "+ptx78",
          .has_fma = true};
}

std::vector<std::string> generate_ptx(std::span<const loop::Function> kernels, const Target& target, Options options,
                                      const Host& host) {
  const Target device = device_of(target);
  if (options.output == Output::SharedObject) options.output = Output::Assembly;
  std::vector<std::string> results(kernels.size());
  for_each_task(kernels.size(), options.threads, host, [&](size_t i, int /*thread*/) {
    const Machine machine(device, false);
    Ir ir(device);
    machine.prepare(ir);
    emit_device_function(ir, kernels[i]);
    results[i] = machine.translate(ir, options);
  });
  return results;
}

std::string generate(const loop::Module& module, const Target& target, const Options& options, const Host& host) {
  const std::vector<std::string> results = compile_units(module, target, options, host);
  if (options.output != Output::SharedObject) return std::accumulate(results.begin(), results.end(), std::string());
  std::string image;
  host.delaying_forks([&] {
    const std::lock_guard lock(llvm_mutex);
    image = link_shared_object(results);
  });
  return image;
}

}  // namespace
}  // namespace ferrule::codegen

void ferrule_generate_code(const ferrule::loop::Module& module, const ferrule::Target& target,
                           const ferrule::codegen::Options& options, const ferrule::codegen::Host& host,
                           std::string& result) {
  result = ferrule::codegen::generate(module, target, options, host);
}

void ferrule_generate_ptx(std::span<const ferrule::loop::Function> kernels, const ferrule::Target& target,
                          const ferrule::codegen::Options& options, const ferrule::codegen::Host& host,
                          std::vector<std::string>& result) {
  result = ferrule::codegen::generate_ptx(kernels, target, options, host);
}
