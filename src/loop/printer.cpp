#include "loop/printer.h"

#include <fmt/format.h>
#include <utf8cpp/utf8.h>

#include <bit>
#include <charconv>
#include <cmath>
#include <unordered_map>

namespace ferrule::loop {
namespace {

using enum Operation;

/// Python's, from the loosest to the tightest.
enum class Precedence : uint8_t { Or, And, Not, Comparison, BitOr, BitXor, BitAnd, Shift, Sum, Product, Unary, Atom };

struct Symbol {
  std::string_view text;  ///< Empty for what is written as a call.
  Precedence precedence = Precedence::Atom;
};

Symbol symbol_of(const Expr& expr) {
  const bool is_logical = expr.dtype() == DType::Bool;
  // clang-format off
  switch (expr.operation()) {
    case Neg: return {"-", Precedence::Unary};
    case Not: return is_logical ? Symbol{"not ", Precedence::Not} : Symbol{"~", Precedence::Unary};
    case Add: return {" + ", Precedence::Sum};
    case Sub: return {" - ", Precedence::Sum};
    case Mul: return {" * ", Precedence::Product};
    case Div: return {" / ", Precedence::Product};
    case FloorDiv: return {" // ", Precedence::Product};
    case FloorMod: return {" % ", Precedence::Product};
    case And: return is_logical ? Symbol{" and ", Precedence::And} : Symbol{" & ", Precedence::BitAnd};
    case Or: return is_logical ? Symbol{" or ", Precedence::Or} : Symbol{" | ", Precedence::BitOr};
    case Xor: return {" ^ ", Precedence::BitXor};
    case ShiftLeft: return {" << ", Precedence::Shift};
    case ShiftRight: return {" >> ", Precedence::Shift};
    case Equal: return {" == ", Precedence::Comparison};
    case NotEqual: return {" != ", Precedence::Comparison};
    case Less: return {" < ", Precedence::Comparison};
    case LessEqual: return {" <= ", Precedence::Comparison};
    default: return {};
  }
  // clang-format on
}

class ExprPrinter {
 public:
  ExprPrinter(VariableNamer namer, std::string_view prefix) : namer_(namer), prefix_(prefix) {}

  std::string print(const Expr& root) {
    if (root->weight > 2 * repeatable_weight) count_uses(root);
    write(root, Precedence::Or);
    return std::move(text_);
  }

 private:
  /// Parts up to this size are written out wherever they are used.
  static constexpr uint32_t repeatable_weight = 16;

  struct Part {
    int uses = 0;
    int label = 0;
  };

  // By structure, so that the text does not depend on how the expression happens to be shared.
  void count_uses(const Expr& expr) {
    if (expr->weight <= repeatable_weight || ++parts_[expr].uses > 1) return;
    for (const Expr& operand : expr->operands) count_uses(operand);
  }

  void write(const Expr& expr, Precedence context) {
    const auto part = parts_.find(expr);
    if (part == parts_.end() || part->second.uses == 1) return write_node(expr, context);
    int& label = part->second.label;
    if (label != 0) return add("_e{}", label);
    label = ++labels_;
    add("(_e{} := ", label);
    write_node(expr, Precedence::Or);
    text_ += ')';
  }

  void write_node(const Expr& expr, Precedence context) {
    if (expr.operation() == Constant) return write_constant(expr);
    if (expr.operation() == Variable) return add("{}", namer_(expr));
    const auto [symbol, precedence] = symbol_of(expr);
    if (symbol.empty()) return write_call(expr);
    const auto tighter = static_cast<Precedence>(static_cast<int>(precedence) + 1);
    if (precedence < context) text_ += '(';
    if (expr->operands.size() == 2) write(expr.operand(0), is_comparison(expr.operation()) ? tighter : precedence);
    text_ += symbol;
    write(expr->operands.back(), tighter);
    if (precedence < context) text_ += ')';
  }

  void write_constant(const Expr& expr) {
    const Scalar value = expr->value;
    const DType dtype = value.dtype();
    if (expr->is_literal || dtype == DType::I64 || dtype == DType::Bool) return add("{}", to_string(value));
    if (!is_float(dtype) || std::isfinite(value.real()))
      return add("{}{}({})", prefix_, long_name_of(dtype), to_string(value));
    if (std::isinf(value.real())) return add("{}{}(\"{}\")", prefix_, long_name_of(dtype), to_string(value));
    add("{0}bitcast(\"{1}\", {0}uint{2}({3:#x}))", prefix_, long_name_of(dtype), bits_of(dtype), value.bits());
  }

  void write_call(const Expr& expr) {
    const Operation operation = expr.operation();
    add("{}{}(", prefix_, name_of(operation));
    if (operation == Cast || operation == Bitcast || operation == Repack || operation == Load) {
      add("\"{}\", ", long_name_of(expr.dtype()));
    }
    for (const Expr& operand : expr->operands) {
      if (&operand != expr->operands.data()) text_ += ", ";
      write(operand, Precedence::Or);
    }
    if (operation == Ramp || operation == Splat) add(", {}", expr.lanes());
    if (operation == Shuffle) add(", [{}]", fmt::join(expr->lane_order, ", "));
    text_ += ')';
  }

  template <typename... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...);
  }

  VariableNamer namer_;
  std::string_view prefix_;
  std::string text_;
  std::unordered_map<Expr, Part, ExprHash, ExprSame> parts_;
  int labels_ = 0;
};

/// The length of the multi-byte UTF-8 character that `text` starts with, or 0, as also for a C1 control code.
size_t utf8_length(std::string_view text) {
  const size_t length = std::countl_one(static_cast<uint8_t>(text[0]));
  const std::string_view character = text.substr(0, length);
  return length > 1 && utf8::is_valid(character) && utf8::unchecked::peek_next(character.begin()) >= 0xa0 ? length : 0;
}

}  // namespace

std::string to_string(const Expr& expr) {
  return to_string(expr, [](const Expr& variable) { return variable->name; });
}

std::string to_string(const Expr& expr, VariableNamer name_of_variable, std::string_view prefix) {
  return expr.defined() ? ExprPrinter(name_of_variable, prefix).print(expr) : "None";
}

std::string to_string(Scalar value) {
  const DType dtype = value.dtype();
  if (dtype == DType::Bool) return value.bits() != 0 ? "True" : "False";
  if (!is_float(dtype)) return is_signed(dtype) ? fmt::to_string(value.integer()) : fmt::to_string(value.bits());
  if (std::isnan(value.real())) return "nan";
  std::string text =
      dtype == DType::F64 ? fmt::to_string(value.real()) : fmt::to_string(static_cast<float>(value.real()));
  // Text is read as a double and then rounded again, which a few short spellings of a float do not survive.
  double read_back = 0;
  std::from_chars(text.data(), text.data() + text.size(), read_back);
  if (Scalar::of_real(dtype, read_back) != value) text = fmt::to_string(value.real());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    const char next = text[0];
    const size_t length = utf8_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else if (next == '"' || next == '\\') {
      result += {'\\', next};
    } else if (next == '\n') {
      result += "\\n";
    } else if (next >= ' ' && next <= '~') {
      result += next;
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(next));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result + '"';
}

}  // namespace ferrule::loop
