#include "runtime/cuda/kernels.h"

#include <array>
#include <bit>
#include <map>

#include "runtime/abi.h"
#include "target/gpu.h"

namespace ferrule::cuda {
namespace {

/// NVIDIA's programmatic dependent launch takes Hopper, and graphs have had it since CUDA 12.3.
bool can_launches_overlap() {
  int version = 0;
  driver().get_version(&version);
  return version >= 12030 && find_gpu().compute_capability >= 90;
}

/// Only at the start of a line of code. The loop IR ahead of that holds the model's own text, which must stay a
/// comment.
std::string marked_line() { return fmt::format("\n\t{}", abi::overlap_mark); }

/// The same PTX for sm_90, which is the latest target, with its marked lines at work.
std::string with_overlap(std::string ptx) {
  if (const size_t line = ptx.find("\n.target "); line != std::string::npos) {
    ptx.replace(line, ptx.find('\n', line + 1) - line, "\n.target sm_90");
  }
  const std::string mark = marked_line();
  for (size_t at = ptx.find(mark); at != std::string::npos; at = ptx.find(mark, at))
    ptx.replace(at, mark.size(), "\n\t");
  return ptx;
}

Owned<Module> compile(const std::string& ptx) {
  std::array<char, 2048> log = {};
  std::array options = {jit_error_log, jit_error_log_bytes};
  std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  Module module = nullptr;
  try {
    driver().load_module(&module, ptx.c_str(), options.size(), options.data(), values.data());
  } catch (const Error& error) {
    if (log[0] == '\0') throw;
    throw Error(error.kind(), fmt::format("{}\n the driver says: {}", error.what(), log.data()));
  }
  return owned(module, driver().unload_module);
}

/// Models that have the same text share it.
Owned<Module> module_of(const std::string& ptx) {
  static std::mutex mutex;
  static auto& by_text = *new std::map<std::string, Owned<Module>::weak_type>;
  const std::scoped_lock lock(mutex);
  std::erase_if(by_text, [](const auto& entry) { return entry.second.expired(); });
  Owned<Module>::weak_type& known = by_text[ptx];
  Owned<Module> module = known.lock();
  if (!module) known = module = compile(ptx);
  return module;
}

}  // namespace

Kernels::Entry Kernels::load(const runtime::DeviceKernel& source) try {
  const bool can_overlap = can_launches_overlap() && source.ptx.find(marked_line()) != std::string::npos;
  Entry entry = {module_of(can_overlap ? with_overlap(source.ptx) : source.ptx), {.can_overlap = can_overlap}};
  driver().get_kernel(&entry.kernel.function, entry.module.get(), source.name.c_str());
  return entry;
} catch (const Error& error) {
  throw error.at(fmt::format("kernel {}", source.name));
}

LoadedKernel Kernels::at(size_t index) const {
  const std::scoped_lock lock(mutex_);
  Entry& entry = loaded_.at(index);
  if (!entry.module) entry = load(sources_[index]);
  return entry.kernel;
}

}  // namespace ferrule::cuda
