#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace ferrule::onnx {

/// Code points, as ranges that include both ends. They may overlap.
using CharacterSet = std::vector<std::pair<int32_t, int32_t>>;

inline constexpr int32_t last_code_point = 0x10FFFF;

bool contains(const CharacterSet& set, int32_t character);
/// What `\w` matches, which in RE2 is ASCII only.
CharacterSet word_characters();

/// The syntax tree of a regular expression.
struct Regex {
  enum class Kind : uint8_t { Sequence, Choice, Repeat, Character, TextStart, TextEnd, WordEdge, NoWordEdge };
  static constexpr int unbounded = -1;

  Kind kind = Kind::Sequence;
  std::vector<Regex> parts;
  CharacterSet characters;
  int min_count = 0;
  int max_count = unbounded;
};

/// Reads RE2's syntax, less Unicode's named classes, and flags other than a leading "(?i)" in an ASCII pattern.
Regex parse_regex(std::string_view pattern);

}  // namespace ferrule::onnx
