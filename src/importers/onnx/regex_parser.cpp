#include "importers/onnx/regex_parser.h"

#include <utf8cpp/utf8.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "importers/common/common.h"

namespace ferrule::onnx {
namespace {

/// Each two characters of `ends` are a range.
CharacterSet ranges_of(std::string_view ends) {
  CharacterSet set;
  for (size_t i = 0; i < ends.size(); i += 2) set.emplace_back(ends[i], ends[i + 1]);
  return set;
}

CharacterSet complement_of(CharacterSet set) {
  std::ranges::sort(set);
  CharacterSet others;
  int32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max(next, last + 1);
  }
  if (next <= last_code_point) others.emplace_back(next, last_code_point);
  return others;
}

class RegexParser {
 public:
  explicit RegexParser(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  Regex parse() {
    if (!utf8::is_valid(pattern_)) throw refusal("it is not valid UTF-8");
    ignores_case_ = take("(?i)");
    Regex regex = choice(0);
    if (!rest_.empty()) throw refusal("a ) has no (");
    return regex;
  }

 private:
  using Kind = Regex::Kind;
  static constexpr int max_repeats = 1000;

  Regex choice(int depth) {
    if (depth > max_nesting) throw refusal("its groups are nested too deep");
    Regex regex{Kind::Choice};
    do {
      Regex& sequence = regex.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') sequence.parts.push_back(repeated(atom(depth)));
    } while (take("|"));
    return regex;
  }

  Regex repeated(Regex part) {
    const std::optional<std::pair<int, int>> counts = repeat_counts();
    if (!counts) return part;
    take("?");  // The longest match is wanted, so a lazy repeat is like any other.
    Regex regex{.kind = Kind::Repeat, .min_count = counts->first, .max_count = counts->second};
    regex.parts.push_back(std::move(part));
    return regex;
  }

  /// A brace that starts no counts stands for itself.
  std::optional<std::pair<int, int>> repeat_counts() {
    if (take("*")) return std::pair(0, Regex::unbounded);
    if (take("+")) return std::pair(1, Regex::unbounded);
    if (take("?")) return std::pair(0, 1);
    const std::string_view before = rest_;
    if (const std::optional<int> least = take("{") ? number(10) : std::nullopt) {
      const int most = take(",") ? number(10).value_or(Regex::unbounded) : *least;
      if (take("}")) {
        if (most != Regex::unbounded && most < *least) throw refusal("the counts of a repeat are out of order");
        if (std::max(*least, most) > max_repeats) throw refusal(fmt::format("a count is over {}", max_repeats));
        return std::pair(*least, most);
      }
    }
    rest_ = before;
    return std::nullopt;
  }

  Regex atom(int depth) {
    if (repeat_counts()) throw refusal("a repeat follows nothing that can be repeated");
    if (take("^") || take("\\A")) return {Kind::TextStart};
    if (take("$") || take("\\z")) return {Kind::TextEnd};
    if (take("\\b")) return {Kind::WordEdge};
    if (take("\\B")) return {Kind::NoWordEdge};
    if (take("(")) {
      if (!take("?:") && take("?")) throw refusal("of the groups that start with (?, only (?: is supported");
      Regex group = choice(depth + 1);
      if (!take(")")) throw refusal("a ( has no )");
      return group;
    }
    if (take(".")) return {.kind = Kind::Character, .characters = complement_of(ranges_of("\n\n"))};
    return {.kind = Kind::Character, .characters = take("[") ? bracketed() : in_any_case(member(false))};
  }

  CharacterSet bracketed() {
    const bool is_negated = take("^");
    CharacterSet set;
    do {
      if (rest_.starts_with("[:")) throw refusal("classes such as [:alpha:] are not supported");
      std::ranges::copy(member(true), std::back_inserter(set));
    } while (!take("]"));
    return is_negated ? complement_of(in_any_case(set)) : in_any_case(set);
  }

  CharacterSet member(bool may_be_range) {
    for (const auto& [name, negated_name, set] :
         {std::tuple("\\d", "\\D", ranges_of("09")), std::tuple("\\s", "\\S", ranges_of("\t\n\f\r  ")),
          std::tuple("\\w", "\\W", word_characters())}) {
      if (take(name)) return set;
      if (take(negated_name)) return complement_of(set);
    }
    const int32_t first = character();
    const int32_t last = may_be_range && !rest_.starts_with("-]") && take("-") ? character() : first;
    if (last < first) throw refusal("a range of characters is out of order");
    if (ignores_case_ && last >= 128) throw refusal("(?i) is supported only for ASCII");
    return {{first, last}};
  }

  int32_t character() {
    if (!take("\\")) return code_point();
    if (take("x")) return hexadecimal();
    const int32_t escaped = code_point();
    if (escaped < 128 && std::isalnum(escaped) == 0) return escaped;
    const size_t control = escaped < 128 ? std::string_view("atnvfr").find(static_cast<char>(escaped)) : SIZE_MAX;
    if (control != SIZE_MAX) return "\a\t\n\v\f\r"[control];
    throw refusal(escaped == 'p' || escaped == 'P' ? "Unicode's classes, such as \\pL, are not supported"
                                                   : "it has an escape that is not supported");
  }

  int32_t hexadecimal() {
    const bool has_braces = take("{");
    const size_t length = rest_.size();
    const std::optional<int> code = number(16, has_braces ? SIZE_MAX : 2);
    const bool is_whole = has_braces ? take("}") : rest_.size() + 2 == length;
    if (!code || *code > last_code_point || !is_whole) throw refusal("\\x is followed by no code point");
    return *code;
  }

  int32_t code_point() {
    if (rest_.empty()) throw refusal("it ends too soon");
    const auto* next = rest_.begin();
    const auto code = static_cast<int32_t>(utf8::unchecked::next(next));
    rest_ = {next, rest_.end()};
    return code;
  }

  std::optional<int> number(int base, size_t max_digits = SIZE_MAX) {
    const std::string_view digits = rest_.substr(0, max_digits);
    int value = 0;
    const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), value, base);
    if (failure != std::errc() || digits.starts_with('-')) return std::nullopt;
    rest_ = {end, rest_.end()};
    return value;
  }

  CharacterSet in_any_case(CharacterSet set) const {
    for (int32_t upper = 'A', lower = 'a'; ignores_case_ && upper <= 'Z'; ++upper, ++lower) {
      if (contains(set, upper) || contains(set, lower)) set.insert(set.end(), {{upper, upper}, {lower, lower}});
    }
    return set;
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  Error refusal(std::string_view reason) const {
    return unsupported_error("the pattern \"{}\" cannot be used: {}", pattern_, reason);
  }

  std::string_view pattern_;
  std::string_view rest_;
  bool ignores_case_ = false;
};

}  // namespace

bool contains(const CharacterSet& set, int32_t character) {
  return std::ranges::any_of(set,
                             [&](const auto& range) { return range.first <= character && character <= range.second; });
}

CharacterSet word_characters() { return ranges_of("09AZ__az"); }

Regex parse_regex(std::string_view pattern) { return RegexParser(pattern).parse(); }

}  // namespace ferrule::onnx
