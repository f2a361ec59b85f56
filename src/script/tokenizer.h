#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

/// Python's tokens, for program text and the kernel script.
namespace ferrule::script {

/// Both count from 1, and columns count characters.
struct Position {
  int line = 1;
  int column = 1;
};

/// Reads "line 3, column 7: cause".
struct PlacedError : Error {
  PlacedError(Position place, const Error& error)
      : Error(error.at(fmt::format("line {}, column {}", place.line, place.column))), position(place), cause(error) {}

  Position position;
  Error cause;
};

/// A model error.
PlacedError error_at(Position position, std::string_view cause);
PlacedError error_at(Position position, const Error& error);

/// Runs an action that knows nothing of the text, and places any error that it throws.
template <typename Action>
auto at(Position position, const Action& action) {
  try {
    return action();
  } catch (const PlacedError&) {
    throw;
  } catch (const Error& error) {
    throw error_at(position, error);
  }
}

struct Token {
  enum class Kind : uint8_t { Name, Keyword, Number, String, Punctuation, Newline, Indent, Dedent, End };

  Kind kind;
  /// A number without its underscores, or a string's bytes without its quotes and escapes.
  std::string text;
  Position position;
};

/// Every statement ends in a Newline, every Indent has its Dedent, and the last token is End.
std::vector<Token> tokenize(std::string_view source);

}  // namespace ferrule::script
