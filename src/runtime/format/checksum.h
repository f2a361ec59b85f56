#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace ferrule::runtime::frl {

/// XXH3 with 64 bits and no seed.
uint64_t checksum(std::string_view bytes);

/// The same number, for bytes that come in pieces.
class RunningChecksum {
 public:
  RunningChecksum();
  ~RunningChecksum();

  void add(std::string_view piece);
  uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferrule::runtime::frl
