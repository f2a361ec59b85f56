#include "script/tokenizer.h"

#include <utf8cpp/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "loop/printer.h"

namespace ferrule::script {
namespace {

constexpr size_t max_block_depth = 100;
constexpr size_t tab_width = 8;

// The longest first, so that each is found before its prefixes.
// clang-format off
constexpr auto punctuation = std::to_array<std::string_view>({
    "...", "//=", "**=", "<<=", ">>=",
    "//", "**", "<<", ">>", "<=", ">=", "==", "!=", ":=", "->", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=",
    "(", ")", "[", "]", "{", "}", ",", ":", ";", ".", "=", "@", "+", "-", "*", "/", "%", "&", "|", "^", "~", "<", ">",
});
// clang-format on

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_line_break(char c) { return c == '\n' || c == '\r'; }

/// Any character outside ASCII counts as a letter.
bool is_word_part(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c) || (c & 0x80) != 0;
}

class Tokenizer {
  using enum Token::Kind;

 public:
  explicit Tokenizer(std::string_view source) : rest_(source) {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
  }

  std::vector<Token> run() {
    while (!rest_.empty()) read_line();
    if (!open_brackets_.empty()) throw error_at(open_brackets_.back(), "this bracket is never closed");
    for (size_t i = 1; i < indents_.size(); ++i) tokens_.push_back({Dedent, "", here_});
    tokens_.push_back({End, "", here_});
    return std::move(tokens_);
  }

 private:
  /// One statement's line, with those that brackets or a backslash join to it.
  void read_line() {
    size_t indent = 0;
    while (peek() == ' ' || peek() == '\t') indent += take() == '\t' ? tab_width - indent % tab_width : 1;
    skip_blanks();
    if (!at_line_end()) {
      set_indent(indent);
      for (; !at_line_end(); skip_blanks()) read_token();
      tokens_.push_back({Newline, "", here_});
    }
    if (!rest_.empty()) take();
  }

  void set_indent(size_t indent) {
    if (indent > indents_.back()) {
      if (indents_.size() > max_block_depth) {
        throw error_at(here_, fmt::format("blocks are nested more than {} deep", max_block_depth));
      }
      indents_.push_back(indent);
      tokens_.push_back({Indent, "", here_});
    }
    for (; indent < indents_.back(); indents_.pop_back()) tokens_.push_back({Dedent, "", here_});
    if (indent != indents_.back()) throw error_at(here_, "this line is not indented like any block around it");
  }

  void skip_blanks() {
    while (true) {
      if (peek() == '#') {
        while (!at_line_end()) take();
      } else if (peek() == '\\' && is_line_break(peek(1))) {
        take();
        take();
      } else if (peek() == ' ' || peek() == '\t' || peek() == '\f' ||
                 (is_line_break(peek()) && !open_brackets_.empty())) {
        take();
      } else {
        return;
      }
    }
  }

  void read_token() {
    Token token{Punctuation, "", here_};
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) {
      token.kind = Number;
      token.text = read_number();
    } else if (peek() == 'r' && (peek(1) == '"' || peek(1) == '\'')) {
      take();
      token.kind = String;
      token.text = read_string(/*is_raw=*/true);
    } else if (is_word_part(peek())) {
      while (is_word_part(peek())) token.text += take();
      token.kind = loop::is_keyword(token.text) ? Keyword : Name;
    } else if (peek() == '"' || peek() == '\'') {
      token.kind = String;
      token.text = read_string();
    } else {
      token.text = read_punctuation();
    }
    tokens_.push_back(std::move(token));
  }

  /// Whether it is well formed shows when it is converted.
  std::string read_number() {
    const bool is_hexadecimal = peek(1) == 'x' || peek(1) == 'X';
    std::string text;
    const auto is_exponent_sign = [&] {
      return (peek() == '+' || peek() == '-') && !is_hexadecimal && (text.ends_with('e') || text.ends_with('E'));
    };
    while (is_word_part(peek()) || peek() == '.' || is_exponent_sign()) text += take();
    std::erase(text, '_');
    return text;
  }

  std::string read_string(bool is_raw = false) {
    const Position start = here_;
    const std::string_view quote = rest_.substr(0, peek(1) == peek() && peek(2) == peek() ? 3 : 1);
    skip(quote.size());
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (quote.size() == 1 ? at_line_end() : rest_.empty()) throw error_at(start, "this string is never closed");
      if (peek() == '\\' && rest_.size() > 1) {
        text += is_raw ? std::string{take(), take()} : read_escape();
      } else {
        text += take();
      }
    }
    skip(quote.size());
    return text;
  }

  std::string read_escape() {
    constexpr std::string_view letters = "\\'\"abfnrtv0";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    const Position start = here_;
    take();
    const char letter = take();
    if (letter == '\n') return "";
    if (const size_t i = letters.find(letter); i != std::string_view::npos)
      return {i < meanings.size() ? meanings[i] : '\0'};
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits == 0) return {'\\', letter};
    uint32_t code = 0;
    const std::string hex(rest_.substr(0, digits));
    const char* end = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr;
    if (static_cast<size_t>(end - hex.data()) != digits || code > 0x10ffff) {
      throw error_at(start, fmt::format("\\{} needs the {} hexadecimal digits of a character", letter, digits));
    }
    skip(digits);
    if (letter == 'x') return {static_cast<char>(code)};
    std::string character;
    utf8::unchecked::append(code, std::back_inserter(character));
    return character;
  }

  std::string_view read_punctuation() {
    const auto* found =
        std::ranges::find_if(punctuation, [&](std::string_view text) { return rest_.starts_with(text); });
    if (found == punctuation.end()) {
      const bool is_visible = peek() > ' ' && peek() <= '~';
      throw error_at(here_, is_visible ? fmt::format("unexpected character '{}'", peek())
                                       : fmt::format("unexpected byte {:#04x}", int{peek()}));
    }
    if (*found == "(" || *found == "[" || *found == "{") open_brackets_.push_back(here_);
    if (*found == ")" || *found == "]" || *found == "}") {
      if (open_brackets_.empty()) throw error_at(here_, "this bracket was never opened");
      open_brackets_.pop_back();
    }
    skip(found->size());
    return *found;
  }

  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  bool at_line_end() const { return rest_.empty() || is_line_break(peek()); }

  /// Gives '\n' for every kind of line break.
  char take() {
    const char c = rest_[0];
    rest_.remove_prefix(c == '\r' && peek(1) == '\n' ? 2 : 1);
    if (is_line_break(c)) {
      here_ = {here_.line + 1, 1};
      return '\n';
    }
    if ((c & 0xc0) != 0x80 && here_.column < std::numeric_limits<int>::max()) ++here_.column;
    return c;
  }

  void skip(size_t count) {
    while (count-- > 0) take();
  }

  std::string_view rest_;
  Position here_;
  std::vector<size_t> indents_{0};
  std::vector<Position> open_brackets_;
  std::vector<Token> tokens_;
};

}  // namespace

PlacedError error_at(Position position, std::string_view cause) { return error_at(position, model_error("{}", cause)); }

PlacedError error_at(Position position, const Error& error) { return {position, error}; }

std::vector<Token> tokenize(std::string_view source) { return Tokenizer(source).run(); }

}  // namespace ferrule::script
