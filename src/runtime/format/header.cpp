#include "runtime/format/header.h"

#include <cstddef>
#include <cstring>

#include "base/wrong_format.h"
#include "runtime/format/checksum.h"
#include "runtime/format/format.h"

namespace ferrule::runtime {

bool is_frl(std::string_view bytes) { return bytes.starts_with({frl::magic.data(), frl::magic.size()}); }

namespace frl {
namespace {

constexpr std::string_view fetch_again = "copy the file again, or compile the model again";

Error truncated(size_t size, std::string_view expected) {
  return model_error("the .frl file is truncated: it has {} bytes of {}", size, expected).with_help(fetch_again);
}

}  // namespace

Error damaged(std::string_view how) { return model_error("the .frl file is damaged: {}", how).with_help(fetch_again); }

TooNew::TooNew(std::string_view what)
    : Error(unsupported_error("the .frl file was written by a newer Ferrule: {}", what)
                .with_help("upgrade Ferrule, or compile the model again with this release")) {}

uint64_t Header::own_checksum() const { return checksum(bytes().substr(0, offsetof(Header, header_checksum))); }

Header Header::of(std::string_view file) {
  Header header;
  if (file.empty() || !header.bytes().starts_with(file.substr(0, frl::magic.size()))) {
    refuse_wrong_format(file, "a .frl file");
    throw model_error("this is not a .frl file, or its first bytes are damaged")
        .with_help("make a .frl file from a model with `ferrule compile`");
  }
  if (file.size() < sizeof(Header)) throw truncated(file.size(), "a header of 64");
  std::memcpy(&header, file.data(), sizeof(Header));
  // A later version may lay out the rest differently.
  if (header.version > frl::version) {
    throw TooNew(
        fmt::format("it has format version {}, and this release reads up to {}", header.version, frl::version));
  }
  if (header.own_checksum() != header.header_checksum) throw damaged("the header does not match its checksum");
  if (file.size() < header.file_bytes) throw truncated(file.size(), std::to_string(header.file_bytes));
  if (file.size() > header.file_bytes) {
    throw damaged(fmt::format("it has {} bytes, and was written with {}", file.size(), header.file_bytes));
  }
  const bool parts_fit = header.weights_offset <= header.file_bytes && header.weights_offset >= sizeof(Header) &&
                         header.weights_offset % page_bytes == 0 &&
                         header.description_bytes <= header.weights_offset - sizeof(Header);
  if (header.version == 0 || !parts_fit) throw damaged("the header makes no sense");
  return header;
}

}  // namespace frl
}  // namespace ferrule::runtime
