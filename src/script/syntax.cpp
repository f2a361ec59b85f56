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

PlacedError too_deep(Position position) {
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
  Parser(std::string_view source, Dialect dialect)
      : tokens_(tokenize(source)), is_kernel_(dialect == Dialect::KernelScript) {}

  /// Up to and including the token `end`.
  std::vector<Syntax> statements(Token::Kind end) {
    std::vector<Syntax> block;
    while (!accept(end)) {
      Syntax next = is_kernel_ ? kernel_statement() : statement();
      if (next.is(Block)) {
        std::ranges::move(next.children, std::back_inserter(block));
      } else if (!next.is(String)) {
        block.push_back(std::move(next));
      }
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
    if (is_kernel_ && is_update()) {
      Token symbol = take();
      symbol.text.pop_back();
      return tree(Update, symbol.position, std::move(symbol.text), std::move(target), expressions());
    }
    if (!is_next("=") && (is_kernel_ || !target.is(Annotated))) return target;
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

  /// A block stands for its statements. The source of a nested Python function is one, and so is a class.
  Syntax kernel_statement() {
    const Position start = peek().position;
    if (next_ == 0 && accept(Token::Kind::Indent)) return indented_block(start);
    if (is_next("@") || is_next("def") || is_next("class")) return definition();
    if (accept("import") || accept("from")) return import_line(start);
    if (accept("if")) return branches(start);
    if (accept("while") || accept("with")) {
      const Syntax::Kind kind = tokens_[next_ - 1].text == "while" ? While : With;
      Syntax result = tree(kind, start, "", expression());
      adopt(result, suite());
      return result;
    }
    if (!accept("for")) return simple_statements();
    Syntax result = tree(For, start, "", expressions());
    expect("in");
    adopt(result, expression());
    adopt(result, suite());
    return result;
  }

  Syntax simple_statements() {
    Syntax line = tree(Block, peek().position, "");
    do {
      const Position start = peek().position;
      if (accept("assert")) {
        Syntax check = tree(Assert, start, "", expression());
        adopt(check, accept(",") ? expression() : none());
        adopt(line, std::move(check));
      } else if (Syntax next = simple_statement(start); !next.is(String)) {
        adopt(line, std::move(next));
      }
    } while (accept(";") && peek().kind != Token::Kind::Newline);
    expect(Token::Kind::Newline, "the end of the line");
    return line;
  }

  /// From the colon on.
  Syntax suite() {
    expect(":");
    if (!accept(Token::Kind::Newline)) return simple_statements();
    return indented_block(expect(Token::Kind::Indent, "an indented block").position);
  }

  Syntax indented_block(Position start) {
    Syntax block = tree(Block, start, "");
    for (Syntax& statement : statements(Token::Kind::Dedent)) adopt(block, std::move(statement));
    return block;
  }

  Syntax branches(Position start) {
    if (++depth_ > max_nesting) throw too_deep(start);
    Syntax result = tree(If, start, "", expression());
    adopt(result, suite());
    const Position next = peek().position;
    adopt(result, accept("elif")   ? tree(Block, next, "", branches(next))
                  : accept("else") ? suite()
                                   : tree(Block, next, ""));
    --depth_;
    return result;
  }

  Syntax import_line(Position start) {
    Syntax result = tree(Import, start, expect(Token::Kind::Name, "a module").text);
    while (!accept(Token::Kind::Newline)) {
      Token token = take();
      const bool is_last = is_next(",") || is_next(")") || peek().kind == Token::Kind::Newline;
      if (token.kind == Token::Kind::Name && is_last) adopt(result, tree(Name, token.position, std::move(token.text)));
    }
    return result;
  }

  Syntax definition() {
    Syntax decorators = tree(List, peek().position, "");
    for (; accept("@"); expect(Token::Kind::Newline, "the end of the line")) adopt(decorators, expression());
    const bool is_class = accept("class");
    if (!is_class) expect("def");
    Token name = expect(Token::Kind::Name, "a name");
    if (is_class) return suite();
    Syntax parameters = tree(Tuple, peek().position, "");
    expect("(");
    for (; !accept(")"); separator(")")) {
      Token label = expect(Token::Kind::Name, "a name");
      Syntax parameter = tree(Annotated, label.position, std::move(label.text), accept(":") ? expression() : none());
      adopt(parameter, accept("=") ? expression() : none());
      adopt(parameters, std::move(parameter));
    }
    Syntax result = tree(Definition, name.position, std::move(name.text), std::move(decorators), std::move(parameters));
    adopt(result, accept("->") ? expression() : none());
    adopt(result, suite());
    return result;
  }

  Syntax none() const { return tree(Name, peek().position, "None"); }

  bool is_update() const {
    return peek().kind == Token::Kind::Punctuation && peek().text.size() > 1 && peek().text.ends_with('=') &&
           !is_next(":=");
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
      if (found == comparison_level && binary_level() == found) left = chain(std::move(left));
    }
    if (is_kernel_ && level == 1 && is_next("if")) {
      const Position start = take().position;
      Syntax condition = expression();
      expect("else");
      left = tree(Conditional, start, "", std::move(condition), std::move(left), expression());
    }
    --depth_;
    return left;
  }

  Syntax chain(Syntax first) {
    if (!is_kernel_) throw error_at(peek().position, "comparisons do not chain here: join them with 'and'");
    Syntax result = tree(Chain, first.position, "", std::move(first.children[0]),
                         tree(Operator, first.position, first.text, std::move(first.children[1])));
    while (binary_level() == comparison_level) {
      Token symbol = take();
      adopt(result, tree(Operator, symbol.position, std::move(symbol.text), expression(comparison_level + 1)));
    }
    return result;
  }

  Syntax index_or_slice() {
    const auto part = [&] { return is_next(":") || is_next(",") || is_next("]") ? none() : expression(); };
    Syntax first = is_next(":") ? none() : expression();
    if (!is_kernel_ || !accept(":")) return first;
    const Position start = first.position;
    Syntax slice = tree(Slice, start, "", std::move(first), part());
    adopt(slice, accept(":") ? part() : none());
    return slice;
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
    while (is_next("(") || is_next("[") || (is_kernel_ && is_next("."))) {
      if (accept(".")) {
        // The loop IR has operations such as "and".
        if (peek().kind != Token::Kind::Name && peek().kind != Token::Kind::Keyword) throw unexpected("a name");
        const Position start = result.position;
        result = tree(Member, start, take().text, std::move(result));
        continue;
      }
      const bool is_call = take().text == "(";
      const std::string_view closer = is_call ? ")" : "]";
      const Position start = result.position;
      result = tree(is_call ? Call : Subscript, start, "", std::move(result));
      for (; !accept(closer); separator(closer))
        adopt(result, !is_call ? index_or_slice() : is_name_before("=") ? binding(Keyword) : expression());
    }
    if (!is_kernel_ || !is_next("**")) return result;
    const Position start = take().position;
    return tree(Operator, start, "**", std::move(result), expression(unary_level));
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
  PlacedError unexpected(std::string_view wanted) const {
    return error_at(peek().position, fmt::format("expected {}, but found {}", wanted, describe(peek())));
  }

  std::vector<Token> tokens_;
  bool is_kernel_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace

std::vector<Syntax> parse(std::string_view source, Dialect dialect) {
  return Parser(source, dialect).statements(Token::Kind::End);
}

}  // namespace ferrule::script
