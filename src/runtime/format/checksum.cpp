#include "runtime/format/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ferrule::runtime::frl {

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

struct RunningChecksum::State : XXH3_state_t {};

RunningChecksum::RunningChecksum() : state_(std::make_unique<State>()) { XXH3_64bits_reset(state_.get()); }
RunningChecksum::~RunningChecksum() = default;

void RunningChecksum::add(std::string_view piece) { XXH3_64bits_update(state_.get(), piece.data(), piece.size()); }
uint64_t RunningChecksum::value() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace ferrule::runtime::frl
