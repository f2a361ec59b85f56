#include "kernel.h"

#include <algorithm>
#include <cstdio>

#include "codegen/codegen.h"
#include "failure.h"
#include "loop/gpu.h"
#include "loop/walk.h"
#include "script/script.h"

namespace ferrule::emulator {
namespace {

constexpr Extents max_grid = {(int64_t{1} << 31) - 1, 65535, 65535};
constexpr Extents max_block = {1024, 1024, 64};
constexpr int64_t max_local_bytes = 512 << 10;

std::string to_string(const Extents& extents) { return fmt::format("{}x{}x{}", extents[0], extents[1], extents[2]); }
int64_t product(const Extents& extents) { return extents[0] * extents[1] * extents[2]; }

/// What follows each `word`.
std::vector<std::string_view> after_each(std::string_view text, std::string_view word) {
  std::vector<std::string_view> rests;
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    rests.push_back(text.substr(at + word.size()));
  }
  return rests;
}

/// The numbers of a directive such as ".maxntid 256, 1, 1".
std::optional<Extents> numbers_after(std::string_view text, std::string_view directive) {
  const std::vector<std::string_view> rests = after_each(text, directive);
  if (rests.empty()) return std::nullopt;
  Extents numbers = {1, 1, 1};
  std::sscanf(std::string(rests[0].substr(0, 64)).c_str(), "%ld, %ld, %ld", &numbers[0], &numbers[1], &numbers[2]);
  return numbers;
}

void check_header(std::string_view header, size_t parameters, const Extents& block) {
  if (const size_t count = after_each(header, ".param ").size(); count != parameters) {
    throw failure(Result::InvalidPtx, "the entry has {} parameters, and needs {}", count, parameters);
  }
  const std::optional<Extents> required = numbers_after(header, ".reqntid");
  const std::optional<Extents> most = numbers_after(header, ".maxntid");
  if ((required && *required != block) || (most && product(*most) < product(block))) {
    throw failure(Result::InvalidPtx, "the entry does not allow blocks of {} threads", to_string(block));
  }
}

}  // namespace

Kernel::Kernel(std::string_view entry, loop::Function function)
    : function_(std::move(function)), buffers_(buffers_of(function_)), block_(loop::block_size_of(function_.body)) {
  const size_t wait = entry.find("\tgriddepcontrol.wait;");
  waits_for_earlier_launches_ = wait < std::min(entry.find("ld.global"), entry.find("st.global"));
  check_header(entry.substr(0, entry.find('{')), hidden_parameters + function_.parameters.size(), block_);
  require(function_.parameters.size() <= abi::max_launch_arguments, Result::InvalidPtx, "the parameters pass 4 KB");
  int64_t shared_bytes = 0;
  int64_t local_bytes = 0;
  for (const NamedBuffer& buffer : buffers_) {
    int64_t& total = buffer.is_shared ? shared_bytes : local_bytes;
    if (buffer.bytes > 0) total = (total + 15) / 16 * 16 + buffer.bytes;
  }
  require(shared_bytes <= loop::max_shared_bytes, Result::InvalidPtx, "the entry uses too much shared memory");
  require(local_bytes <= max_local_bytes, Result::InvalidPtx, "the entry uses too much local memory");
  synchronizes_ = loop::has_statement<loop::Barrier, loop::WarpShuffle, loop::WarpProduct>(function_.body);
}

void Kernel::check_launch(const Extents& grid, const Extents& block) const {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (grid[axis] < 1 || grid[axis] > max_grid[axis]) {
      throw failure(Result::InvalidValue, "there is no grid of {} blocks", to_string(grid));
    }
    if (block[axis] < 1 || block[axis] > max_block[axis] || product(block) > loop::max_block_threads) {
      throw failure(Result::InvalidValue, "there is no block of {} threads", to_string(block));
    }
  }
  if (block != block_) {
    throw failure(Result::InvalidValue, "{} is written for blocks of {} threads, not {}", function_.name,
                  to_string(block_), to_string(block));
  }
}

abi::Entry Kernel::code(Scrutiny scrutiny) {
  static const Target host = target_named("host");
  std::optional<runtime::LoadedCode>& code = code_[static_cast<size_t>(scrutiny)];
  if (!code) code.emplace(codegen::compile({{function_of_one_thread(function_, scrutiny)}}, host));
  return code->entry();
}

std::vector<std::shared_ptr<Kernel>> read_ptx(std::string_view text, int64_t capability) {
  constexpr std::string_view mark = "//| ";
  std::string loops;
  std::string ptx;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (line.starts_with(mark)) loops += line.substr(mark.size());
    if (!line.starts_with("//")) ptx += line;
    text.remove_prefix(line.size());
  }
  const std::optional<Extents> target = numbers_after(ptx, ".target sm_");
  require(target.has_value(), Result::InvalidPtx, "the module names no target");
  require((*target)[0] <= capability, Result::NoBinaryForGpu, "the module is for a newer GPU");
  const bool needs_hopper = ptx.find("\tgriddepcontrol") != std::string::npos;
  require(!needs_hopper || (*target)[0] >= 90, Result::InvalidPtx, "griddepcontrol needs sm_90");

  const loop::Module module = script::read_loops(loops);
  std::vector<std::shared_ptr<Kernel>> kernels;
  for (const std::string_view entry : after_each(ptx, ".entry ")) {
    const std::string_view name = entry.substr(0, entry.find('('));
    const auto function = std::ranges::find(module.functions, name, &loop::Function::name);
    if (function == module.functions.end()) throw failure(Result::InvalidPtx, "no loop IR is given for {}", name);
    kernels.push_back(std::make_shared<Kernel>(entry, *function));
  }
  return kernels;
}

}  // namespace ferrule::emulator
