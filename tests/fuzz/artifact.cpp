#include <algorithm>
#include <cstring>

#include "fuzz.h"
#include "runtime/format/checksum.h"
#include "runtime/format/format.h"
#include "runtime/format/header.h"

namespace {

using namespace ferrule::runtime;

/// Nearly every mutation breaks a checksum, which would keep the fuzzer from all that follows it.
std::string with_checksums_mended(std::string_view bytes) {
  frl::Header header;
  std::memcpy(&header, bytes.data(), sizeof header);
  header.file_bytes = bytes.size();
  header.description_checksum = frl::checksum(bytes.substr(sizeof header, header.weights_offset - sizeof header));
  header.weights_checksum = frl::checksum(bytes.substr(std::min(header.weights_offset, bytes.size())));
  header.header_checksum = header.own_checksum();
  return std::string(header.bytes()).append(bytes.substr(sizeof header));
}

}  // namespace

void parse(std::string_view bytes) {
  const std::string file = bytes.size() < sizeof(frl::Header) ? std::string(bytes) : with_checksums_mended(bytes);
  read_frl_bytes(file);
}
