#pragma once

#include <string>
#include <vector>

#include "loop/stmt.h"

/// A device function, rewritten as a host function that does the work of one thread.
///
/// That takes two arrays of int64. The first has the block's position, the size of the grid, and then a Window for each
/// parameter and each shared buffer. The second has the thread's position.
namespace ferrule::emulator {

/// An argument. If it is a pointer, it is one that the host can use.
struct Window {
  int64_t value = 0;
  int64_t bytes_before = 0;  ///< That it may reach.
  int64_t bytes_after = 0;
};
inline constexpr int words_before_windows = 6;

/// What the function calls, through the first entries of its table of services.
enum class Callout : uint8_t {
  Barrier,  ///< (which one)
  Shuffle,  ///< (which one, value, lane) -> value
  Product,  ///< (which one, the address of its operands end to end, steps, rows, columns)
  Access,   ///< (buffer, address, bytes of an element, elements, is_write, alignment)
};

/// The kinds of the checks that the rewriting adds.
inline constexpr auto stray_access = static_cast<ErrorKind>(100);  ///< (buffer, byte, bytes, is_write)
inline constexpr auto wrong_grid = static_cast<ErrorKind>(101);    ///< (axis, extent)

/// A parameter, or memory that the function allocates.
struct NamedBuffer {
  std::string name;
  int64_t bytes = 0;
  bool is_shared = false;
};

/// The parameters, the shared buffers, and then those of a thread.
std::vector<NamedBuffer> buffers_of(const loop::Function& kernel);

enum class Scrutiny : uint8_t {
  Quick,     ///< Accesses through parameters are checked against their allocations.
  Thorough,  ///< Every access is checked and then reported, and a thread's own buffers are poisoned.
};

loop::Function function_of_one_thread(const loop::Function& kernel, Scrutiny scrutiny);

}  // namespace ferrule::emulator
