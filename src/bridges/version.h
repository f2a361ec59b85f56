#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ferrule::bridges {

/// The version of a vendor's library. Missing parts are zero, and a suffix is dropped.
using Version = std::array<int64_t, 4>;

/// From "8", "8.6.1" or "2026.4.1-19140-abc". Throws an input error for anything else.
Version parse_version(std::string_view text);

/// The versions from `first` to just before `end`. Every spelling of one set of versions gives the same two.
struct VersionRange {
  Version first = {};
  Version end = {INT64_MAX};

  /// From "", ">=8.2,<10", "8.6.x", "==3.1" or "trt_version_ge=8.2". Throws an input error if the text is malformed
  /// or no version is in the range.
  static VersionRange parse(std::string_view text);

  bool contains(const Version& version) const { return first <= version && version < end; }
  /// Of two ranges that both hold a version, the one to prefer.
  bool is_closer_than(const VersionRange& other) const {
    return first != other.first ? first > other.first : end < other.end;
  }
  bool operator==(const VersionRange&) const = default;
};

}  // namespace ferrule::bridges
