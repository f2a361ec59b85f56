#include "script/syntax.h"

#include <algorithm>
#include <array>
#include <utility>

namespace ferrule::script {
namespace {

using enum Syntax::Kind;

constexpr int max_nesting = 400;

constexpr int not_level = 3;
constexpr int comparison_level = 4;
constexpr int unary_level = 11;

/// How tightly each binary operator binds.
// clang-format off
constexpr auto binary_levels = std::to_array<std::pair<std::string_view, int>>({
    {"or", 1}, {"and", 2},
    {"==", 4}, {"!=", 4}, {"<", 4}, {"<=", 4}, {">", 4}, {">=", 4},
    {"|", 5}, {"^", 6}, {"&", 7}, {"<<", 8}, {">>", 8}, {"+", 9}, {"-", 9},
    {"*", 10}, {"/", 10}, {"//", 10}, {"%", 10},
});
// clang-format on

std::string describe(const Token& token) {
  // clang-format off
  switch (token.kind) {
    case Token::Kind::String: return "a string";
    case Token::Kind::Newline: return "the end of the line";
    case Token::Kind::Indent: return "an indented line";
    case Token::Kind::Dedent: return "the end of the block";
    case Token::Kind::End: return "the end of the text";
    default: return "'" + token.text + "'";
  }
  // clang-format on
}

Error too_deep(Position position) {
  return error_at(position, fmt::format("this is nested more than {} deep", max_nesting));
}

void adopt(Syntax& parent, Syntax child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > max_nesting) throw too_deep(parent.position);
  parent.children.push_back(std::move(child));
}

template <typename... Children>
Syntax tree(Syntax::Kind kind, Position position, std::string text, Children... children) {
  Syntax parent{kind, position, std::move(text)};
  (adopt(parent, std::move(children)), ...);
  return parent;
}

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)) {}

  /// Up to and including the token `end`.
  std::vector<Syntax> statements(Token::Kind end) {
    std::vector<Syntax> block;
    while (!accept(end)) {
      Syntax next = statement();
      if (!next.is(String)) block.push_back(std::move(next));
    }
    return block;
  }

 private:
  Syntax statement() {
    const Position start = peek().position;
    if (accept("def")) return function(start);
    Syntax result = simple_statement(start);
    expect(Token::Kind::Newline, "the end of the line");
    return result;
  }

  Syntax simple_statement(Position start) {
    if (accept("pass")) return tree(String, start, "");
    if (accept("return"))
      return tree(Return, start, "", peek().kind == Token::Kind::Newline ? tree(Tuple, start, "") : expressions());
    Syntax target = is_name_before(":") ? annotated_name() : expressions();
    if (!target.is(Annotated) && !is_next("=")) return target;
    expect("=");
    return tree(Assign, start, "", std::move(target), expressions());
  }

  Syntax function(Position start) {
    Syntax result = tree(Function, start, expect(Token::Kind::Name, "a name").text);
    Syntax parameters = tree(Tuple, peek().position, "");
    expect("(");
    for (; !accept(")"); separator(")")) adopt(parameters, annotated_name());
    result.children.push_back(std::move(parameters));
    expect(":");
    expect(Token::Kind::Newline, "the end of the line");
    expect(Token::Kind::Indent, "an indented block");
    std::ranges::move(statements(Token::Kind::Dedent), std::back_inserter(result.children));
    return result;
  }

  Syntax annotated_name() {
    Token name = expect(Token::Kind::Name, "a name");
    expect(":");
    return tree(Annotated, name.position, std::move(name.text), expression());
  }

  /// One expression, or a tuple without brackets.
  Syntax expressions() {
    Syntax first = expression();
    if (!is_next(",")) return first;
    const Position start = first.position;
    Syntax tuple = tree(Tuple, start, "", std::move(first));
    while (accept(",") && !is_next("=") && !is_next(")") && peek().kind != Token::Kind::Newline)
      adopt(tuple, expression());
    return tuple;
  }

  /// Takes the operators that bind at `level` or more tightly.
  Syntax expression(int level = 1) {
    if (++depth_ > max_nesting) throw too_deep(peek().position);
    Syntax left = operand(level);
    for (int found = binary_level(); found >= level; found = binary_level()) {
      Token symbol = take();
      left = tree(Operator, symbol.position, std::move(symbol.text), std::move(left), expression(found + 1));
      if (found == comparison_level && binary_level() == found)
        throw error_at(peek().position, "comparisons do not chain here: join them with 'and'");
    }
    --depth_;
    return left;
  }

  int binary_level() const {
    const auto* found = std::ranges::find_if(binary_levels, [&](const auto& entry) { return is_next(entry.first); });
    return found == binary_levels.end() ? 0 : found->second;
  }

  Syntax operand(int level) {
    const bool is_not = level <= not_level && is_next("not");
    if (is_not || is_next("-") || is_next("+") || is_next("~")) {
      Token symbol = take();
      return tree(Operator, symbol.position, std::move(symbol.text), expression(is_not ? not_level : unary_level));
    }
    Syntax result = atom();
    while (is_next("(") || is_next("[")) {
      const bool is_call = take().text == "(";
      const std::string_view closer = is_call ? ")" : "]";
      const Position start = result.position;
      result = tree(is_call ? Call : Subscript, start, "", std::move(result));
      for (; !accept(closer); separator(closer))
        adopt(result, is_call && is_name_before("=") ? binding(Keyword) : expression());
    }
    return result;
  }

  /// name=value or name := value
  Syntax binding(Syntax::Kind kind) {
    Token name = take();
    take();
    return tree(kind, name.position, std::move(name.text), expression());
  }

  Syntax atom() {
    const Position start = peek().position;
    if (peek().kind == Token::Kind::Name || is_next("True") || is_next("False") || is_next("None") || is_next("..."))
      return tree(Name, start, take().text);
    if (peek().kind == Token::Kind::Number) return tree(Number, start, take().text);
    if (peek().kind == Token::Kind::String) return tree(String, start, take().text);
    if (accept("(")) {
      Syntax inner = is_next(")") ? tree(Tuple, start, "") : is_name_before(":=") ? binding(Labelled) : expressions();
      expect(")");
      return inner;
    }
    if (accept("[")) {
      Syntax list = tree(List, start, "");
      for (; !accept("]"); separator("]")) adopt(list, expression());
      return list;
    }
    if (!accept("{")) throw unexpected("an expression");
    Syntax dict = tree(Dict, start, "");
    for (; !accept("}"); separator("}")) {
      adopt(dict, expression());
      expect(":");
      adopt(dict, expression());
    }
    return dict;
  }

  void separator(std::string_view closer) {
    if (!accept(",") && !is_next(closer)) throw unexpected(fmt::format("',' or '{}'", closer));
  }

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  Token take() { return std::move(tokens_[next_++]); }

  bool is_next(std::string_view text, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::Punctuation || token.kind == Token::Kind::Keyword) && token.text == text;
  }
  bool is_name_before(std::string_view text) const { return peek().kind == Token::Kind::Name && is_next(text, 1); }

  bool accept(std::string_view text) { return advance_if(is_next(text)); }
  bool accept(Token::Kind kind) { return advance_if(peek().kind == kind); }
  bool advance_if(bool matches) {
    if (matches) ++next_;
    return matches;
  }

  void expect(std::string_view text) {
    if (!accept(text)) throw unexpected(fmt::format("'{}'", text));
  }
  Token expect(Token::Kind kind, std::string_view what) {
    if (peek().kind != kind) throw unexpected(what);
    return take();
  }
  Error unexpected(std::string_view wanted) const {
    return error_at(peek().position, fmt::format("expected {}, but found {}", wanted, describe(peek())));
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace

std::vector<Syntax> parse(std::string_view source) { return Parser(source).statements(Token::Kind::End); }

}  // namespace ferrule::script
