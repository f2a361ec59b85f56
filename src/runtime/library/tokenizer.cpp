#include <algorithm>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

/// Runs the automaton that the compiler made of some regular expressions.
///
/// The code points fall into ranges, of which `starts` has the first members. Each ASCII character is a range of its
/// own. The table has a column for each range, and a last one for either end of the text. Its first rows, one for each
/// pattern, give the state to start in after that character. The others are states, and an entry there is twice the
/// next state, or 0 for none, plus 1 if a match ends before that character.
class Matcher {
 public:
  Matcher(const Tensor& starts, const Tensor& table)
      : starts_(elements<int32_t>(starts, DType::I32)), table_(elements<int32_t>(table, DType::I32)) {}

  /// The leftmost longest match from `from` on, as RE2 finds it. Its data is null if there is none.
  std::wstring_view search(int64_t pattern, std::wstring_view text, size_t from) {
    for (size_t begin = from; begin <= text.size(); ++begin) {
      std::wstring_view match;
      int64_t state = entry(pattern, text, begin - 1);
      for (size_t at = begin; state != 0 && at <= text.size(); ++at, state /= 2) {
        state = entry(state, text, at);
        if (state % 2 != 0) match = text.substr(begin, at - begin);
      }
      if (match.data() != nullptr) return match;
    }
    return {};
  }

 private:
  int64_t entry(int64_t row, std::wstring_view text, size_t at) {
    progress_.add();
    size_t column = starts_.size();
    if (at < text.size()) {
      column = text[at] < 128 ? text[at] : std::ranges::upper_bound(starts_, text[at]) - starts_.begin() - 1;
    }
    const size_t place = row * (starts_.size() + 1) + column;
    if (place >= table_.size()) throw input_error("the automaton leaves its table");
    return table_[place];
  }

  std::span<const int32_t> starts_;
  std::span<const int32_t> table_;
  Progress progress_;
};

using Tokens = std::vector<std::wstring_view>;

Tokens matches_in(std::wstring_view text, Matcher& matcher, size_t min_length) {
  Tokens tokens;
  for (std::wstring_view match = matcher.search(0, text, 0); match.data() != nullptr;) {
    const bool is_kept = match.size() >= min_length;
    if (is_kept) tokens.push_back(match);
    match = matcher.search(0, text, match.data() - text.data() + (is_kept ? match.size() : 1));
  }
  return tokens;
}

/// Each separator cuts the pieces that the one before has left.
Tokens pieces_between_matches(std::wstring_view text, Matcher& matcher, int64_t separators, size_t min_length) {
  Tokens tokens = {text};
  for (int64_t separator = 0; separator < separators; ++separator) {
    for (const std::wstring_view piece : std::exchange(tokens, {})) {
      for (size_t from = 0; from < piece.size();) {
        const std::wstring_view match = matcher.search(separator, piece, from);
        const size_t end = match.data() != nullptr ? match.data() - piece.data() : piece.size();
        if (end - from >= min_length) tokens.push_back(piece.substr(from, end - from));
        from = end + std::max<size_t>(match.size(), 1);
      }
    }
  }
  return tokens;
}

/// The tokens of each string along a new last axis, filled up with `padding`. With no `separators`, the tokens are the
/// matches of the one pattern. `is_marked` puts them between the characters 2 and 3.
Tensor tokenize(const Tensor& x, const Tensor& starts, const Tensor& table, const Tensor& padding, int64_t separators,
                int64_t min_length, int64_t is_marked) {
  if (min_length < 1) throw input_error("a token must have at least one character");
  Matcher matcher(starts, table);
  std::vector<std::vector<std::string>> rows;
  size_t width = 0;
  for (const std::string_view bytes : strings_of(x)) {
    const std::wstring text = decode_utf8(bytes);
    const Tokens tokens = separators > 0 ? pieces_between_matches(text, matcher, separators, min_length)
                                         : matches_in(text, matcher, min_length);
    claim_memory(std::ssize(bytes) + std::ssize(tokens) * bytes_for_each_string);
    std::vector<std::string>& row = rows.emplace_back();
    row.reserve(tokens.size() + 2);
    if (is_marked != 0) row.emplace_back("\x02");
    for (const std::wstring_view token : tokens) row.push_back(encode_utf8(token));
    if (is_marked != 0) row.emplace_back("\x03");
    if (!tokens.empty()) width = std::max(width, row.size());
  }
  return padded_rows(x.shape(), std::move(rows), static_cast<int64_t>(width), only_string(padding));
}

}  // namespace

void add_tokenizer_function(ffi::Registry& registry) { registry.add("library.string.tokenize", tokenize); }

}  // namespace ferrule::runtime
