#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "loop/bounds.h"
#include "loop/gpu.h"
#include "loop/printer.h"
#include "loop/stmt.h"

namespace ferrule::loop {
namespace {

/// Letters, digits and underscores, starting with a letter.
std::string identifier_like(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  std::string result = !name.empty() && is_letter(name[0]) ? "" : "v";
  for (const char c : name) result += is_letter(c) || (c >= '0' && c <= '9') ? c : '_';
  return result;
}

// clang-format off
constexpr auto keywords = std::to_array<std::string_view>({
    "False", "None", "True", "and", "as", "assert", "async", "await", "break", "class", "continue", "def", "del",
    "elif", "else", "except", "finally", "for", "from", "global", "if", "import", "in", "is", "lambda", "nonlocal",
    "not", "or", "pass", "raise", "return", "try", "while", "with", "yield",
});
// clang-format on

bool is_reserved(const std::string& name) {
  return is_keyword(name) || name == "T" || name == "range" || name == "inf" || name == "nan";
}

class FunctionPrinter {
 public:
  std::string print(const Function& function) {
    std::string parameters;
    for (const Expr& parameter : function.parameters)
      parameters += (parameters.empty() ? "" : ", ") + declare(parameter);
    line(function.is_cold ? "@T.prim_func(cold=True)" : "@T.prim_func");
    line(fmt::format("def {}({}):", function.name, parameters));
    indented(function.body);
    return std::move(text_);
  }

 private:
  void write(const Let& let) {
    const std::string value = show(let.value);
    line(fmt::format("{}: T.{} = {}", name(let.variable), to_string(let.variable.type()), value));
  }

  void write(const Assign& assign) { line(name(assign.variable) + " = " + show(assign.value)); }

  void write(const Store& store) {
    std::vector<Expr> arguments{store.index, store.value};
    if (store.mask.defined()) arguments.push_back(store.mask);
    line(call("T.store", show(store.pointer), arguments));
  }

  void write(const Allocate& allocate) {
    line(fmt::format("{} = T.allocate({}{})", name(allocate.pointer), allocate.bytes,
                     allocate.is_shared ? ", \"shared\"" : ""));
  }

  void write(const Prefetch& prefetch) { line(call("T.prefetch", show(prefetch.pointer), {prefetch.cache_level})); }

  std::string range_of(const For& loop) {
    if (is_bound(loop.kind)) {
      return fmt::format("T.thread_binding({}, {}, \"{}\")", show(loop.begin), show(loop.end), name_of(loop.kind));
    }
    std::vector<Expr> rest{loop.end};
    if (loop.step != 1) rest.emplace_back(loop.step);
    return call(loop.kind == LoopKind::Parallel ? "T.parallel" : "range", show(loop.begin), rest);
  }

  void write(const For& loop) {
    const std::string range = range_of(loop);
    line(fmt::format("for {} in {}:", name(loop.variable), range));
    indented(loop.body);
  }

  void write(const While& loop) {
    line("while " + show(loop.condition) + ":");
    indented(loop.body);
  }

  void write(const If& branch) {
    line("if " + show(branch.condition) + ":");
    indented(branch.then_body);
    if (branch.else_body.empty()) return;
    line("else:");
    indented(branch.else_body);
  }

  void write(const Check& check) {
    const std::string head =
        fmt::format("{}, {}, {}", show(check.condition), static_cast<int>(check.kind), in_quotes(check.message));
    line(call("T.check", head, check.values));
  }

  void write(const Call& callee) { line(call("T.call", in_quotes(callee.function), callee.arguments)); }

  void write(const CallService& service) {
    const std::string text = call("T.call_service", in_quotes(service.service), service.arguments);
    line(service.result.defined() ? declare(service.result) + " = " + text : text);
  }

  void write(const Barrier& /*barrier*/) { line("T.barrier()"); }

  void write(const WarpShuffle& shuffle) {
    const std::string text = call("T.warp_shuffle", show(shuffle.value), {shuffle.lane});
    line(declare(shuffle.result) + " = " + text);
  }

  void write(const WarpProduct& product) {
    const std::string sizes = fmt::format("{}, {}, {}", product.steps, product.rows(), product.columns());
    line(call("T.warp_product", sizes, product.operands()));
  }

  void indented(const Block& block) {
    ++depth_;
    if (block.empty()) line("pass");
    for (const Stmt& stmt : block) stmt.visit([this](const auto& kind) { write(kind); });
    --depth_;
  }

  void line(std::string_view content) { text_.append(4 * depth_, ' ').append(content).push_back('\n'); }

  std::string call(std::string_view function, std::string_view first, const std::vector<Expr>& rest) {
    std::string text = fmt::format("{}({}", function, first);
    for (const Expr& argument : rest) text += ", " + show(argument);
    return text + ")";
  }

  /// Bounds that are given, not derived, are part of the code: the code generator relies on them.
  std::string declare(const Expr& variable) {
    const std::string text = fmt::format("{}: T.{}", name(variable), to_string(variable.type()));
    const Interval bounds = variable->bounds;
    return contains(bounds, bounds_of(variable.dtype())) ? text
                                                         : fmt::format("{}[{}, {}]", text, bounds.min, bounds.max);
  }

  std::string show(const Expr& expr) {
    return to_string(expr, [this](const Expr& variable) { return name(variable); }, "T.");
  }

  const std::string& name(const Expr& variable) {
    std::string& name = names_[variable.get()];
    if (!name.empty()) return name;
    const std::string stem = identifier_like(variable->name);
    name = stem;
    if (is_reserved(name)) name += '_';
    while (!last_suffix_.emplace(name, 0).second) name = fmt::format("{}_{}", stem, ++last_suffix_[stem]);
    return name;
  }

  std::string text_;
  size_t depth_ = 0;
  std::unordered_map<const ExprNode*, std::string> names_;
  /// Holds every name that is taken.
  std::unordered_map<std::string, int> last_suffix_;
};

}  // namespace

std::string to_string(const Function& function) { return FunctionPrinter().print(function); }

bool is_keyword(std::string_view word) { return std::ranges::binary_search(keywords, word); }

}  // namespace ferrule::loop
