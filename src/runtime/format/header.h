#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "base/error.h"

/// The parts of a .frl file: a header, the description with the code in it, and the weights.
namespace ferrule::runtime::frl {

/// Its first byte is not ASCII and the rest holds line endings, so a transfer that mangles either is noticed.
inline constexpr std::array<char, 8> magic = {'\x89', 'F', 'R', 'L', '\r', '\n', '\x1a', '\n'};
/// It goes up only for a change that a new field of the description cannot express.
inline constexpr uint64_t version = 1;
/// The weights start at a multiple of this.
inline constexpr uint64_t page_bytes = 4096;

/// The first bytes of the file, as they lie there. The checksums cover every byte of the file between them.
struct Header {
  std::array<char, 8> magic = frl::magic;
  uint64_t version = frl::version;
  uint64_t file_bytes = 0;
  uint64_t description_bytes = 0;  ///< It follows the header.
  uint64_t weights_offset = 0;
  uint64_t description_checksum = 0;  ///< Of all between the header and the weights.
  uint64_t weights_checksum = 0;      ///< Of the rest of the file.
  uint64_t header_checksum = 0;       ///< Of the fields above.

  /// Throws unless the file has a sound header of a known version, and the size that the header says.
  static Header of(std::string_view file);

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(Header)}; }
  uint64_t own_checksum() const;
};

static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

/// The error for a file that is not as it was written.
Error damaged(std::string_view how);

/// Thrown for something in a file that only a later release understands.
struct TooNew : Error {
  explicit TooNew(std::string_view what);
};

}  // namespace ferrule::runtime::frl
