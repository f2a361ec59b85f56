#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/loader.h"
#include "thread_function.h"

namespace ferrule::emulator {

using Extents = std::array<int64_t, 3>;

/// The address of the DeviceFault and the step come before the parameters that the loop IR shows.
inline constexpr size_t hidden_parameters = 2;

/// An entry of a PTX module. What runs is not its instructions, but the loop IR in the module's comments.
class Kernel {
 public:
  /// `entry` is the PTX from the entry's name on.
  Kernel(std::string_view entry, loop::Function function);

  const loop::Function& function() const { return function_; }
  const std::vector<NamedBuffer>& buffers() const { return buffers_; }
  /// Whether its threads wait for each other.
  bool synchronizes() const { return synchronizes_; }
  /// Whether its PTX does so before it touches global memory, as it must if it is to overlap them.
  bool waits_for_earlier_launches() const { return waits_for_earlier_launches_; }

  /// Throws if the driver would refuse this launch, or if the code is written for other blocks.
  void check_launch(const Extents& grid, const Extents& block) const;
  /// Compiles on first use.
  abi::Entry code(Scrutiny scrutiny);

 private:
  loop::Function function_;
  std::vector<NamedBuffer> buffers_;
  Extents block_;
  bool synchronizes_ = false;
  bool waits_for_earlier_launches_ = false;
  std::array<std::optional<runtime::LoadedCode>, 2> code_;
};

/// The entries of a module, if a GPU of this compute capability can load it.
std::vector<std::shared_ptr<Kernel>> read_ptx(std::string_view text, int64_t capability);

}  // namespace ferrule::emulator
