#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "graph/text/literals.h"
#include "graph/text/text.h"
#include "loop/printer.h"

namespace ferrule {
namespace {

using loop::in_quotes;
using Words = std::vector<std::string>;

std::string joined(const Words& words) { return fmt::to_string(fmt::join(words, ", ")); }

std::string escaped(std::string_view name) { return std::string(name) + (loop::is_keyword(name) ? "_" : ""); }

/// Hands out identifiers that are all different, and as close to the names asked for as Python allows.
class Identifiers {
 public:
  std::string like(std::string_view name) {
    std::string stem;
    for (const char c : name) {
      const bool is_digit = c >= '0' && c <= '9';
      const bool is_allowed = is_digit || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
      if (is_digit && stem.empty()) stem += 'v';
      if (is_allowed || !stem.empty()) stem += is_allowed ? c : '_';
    }
    stem = escaped(stem.empty() ? "v" : stem);
    std::string identifier = stem;
    while (!last_suffix_.emplace(identifier, 0).second) identifier = fmt::format("{}_{}", stem, ++last_suffix_[stem]);
    return identifier;
  }

  std::string anonymous() { return fmt::format("_{}", ++anonymous_count_); }

 private:
  /// Holds every identifier that is taken.
  std::unordered_map<std::string, int> last_suffix_{{"inf", 0}, {"nan", 0}};
  int anonymous_count_ = 0;
};

class ProgramPrinter {
 public:
  ProgramPrinter(const Program& program, const TextOptions& options)
      : program_(program), options_(options), values_(program.value_count()) {}

  std::string print() {
    write_function("main", program_.body(), 0);
    write_info();
    return text_.insert(0, declarations());
  }

 private:
  void write_function(std::string_view name, const Region& region, int depth) {
    Words parameters;
    for (const Value argument : region.arguments) {
      const bool needs_name = define(argument);
      const std::string type = show(argument.type());
      parameters.push_back(show(argument) + ": " +
                           (needs_name ? fmt::format("named({}, {})", in_quotes(argument.name()), type) : type));
    }
    line(depth, fmt::format("def {}({}):", name, joined(parameters)));
    for (const auto& node : region.nodes) write_node(*node, depth + 1);
    line(depth + 1, "return " + (depth == 0               ? show_outputs()
                                 : region.results.empty() ? "()"
                                                          : joined(show_each(region.results))));
  }

  std::string show_outputs() {
    const Words& names = program_.output_names();
    Words outputs = show_each(program_.outputs());
    const auto is_named_so = [](Value output, const std::string& name) {
      return !name.empty() && output.name() == name;
    };
    if (!outputs.empty() && std::ranges::equal(program_.outputs(), names, is_named_so)) return joined(outputs);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = in_quotes(names[i]) + ": " + outputs[i];
    return "{" + joined(outputs) + "}";
  }

  void write_node(const Node& node, int depth) {
    Words arguments = show_each(node.inputs);
    for (const Region& region : node.regions) {
      arguments.push_back(identifiers_.like("region"));
      write_function(arguments.back(), region, depth);
    }
    add_fields(node, arguments);

    bool needs_names = false;
    Words names;
    for (const Value output : node.outputs) {
      needs_names |= define(output);
      names.push_back(in_quotes(output.name()));
    }
    if (needs_names) arguments.push_back("named=" + (names.size() == 1 ? names[0] : "[" + joined(names) + "]"));
    if (options_.origins && !node.origin.empty())
      arguments.push_back(fmt::format("origin=[{}]", fmt::join(node.origin, ", ")));

    std::string left = joined(show_each(node.outputs));
    if (node.outputs.size() == 1 && node.op.name() != "constant") left += ": " + show(node.output().type());
    line(depth, fmt::format("{}{}{}({})", left, left.empty() ? "" : " = ", escaped(node.op.name()), joined(arguments)));
  }

  void add_fields(const Node& node, Words& arguments) {
    const std::vector<NamedAttribute> fields = node.op.attributes();
    const std::vector<NamedAttribute> defaults = node.op.default_attributes();
    for (size_t i = 0; i < fields.size(); ++i) {
      // An element type or operation says more than the default would.
      const bool is_telling =
          std::holds_alternative<DType>(fields[i].value) || std::holds_alternative<loop::Operation>(fields[i].value);
      if (!is_telling && same(fields[i].value, defaults[i].value)) continue;
      std::string value = std::visit([&](const auto& field) { return show(field); }, fields[i].value);
      // A lone field needs no keyword where it cannot be taken for an input.
      const bool is_evident =
          fields.size() == 1 && (value.starts_with('[') || value.starts_with('"') || node.op.name() == "constant");
      arguments.push_back(is_evident ? std::move(value) : escaped(fields[i].name) + "=" + value);
    }
  }

  void write_info() {
    const ProgramInfo& info = program_.info();
    if (!info.metadata.empty()) {
      line(0, "\nmetadata = {");
      for (const auto& [key, value] : info.metadata) line(1, in_quotes(key) + ": " + in_quotes(value) + ",");
      line(0, "}");
    }
    if (!options_.origins || info.sources.empty()) return;
    line(0, "\nsources = [");
    for (size_t i = 0; i < info.sources.size(); ++i) {
      line(1, fmt::format("({}, {}),  # {}", in_quotes(info.sources[i].name), in_quotes(info.sources[i].op), i));
    }
    line(0, "]");
  }

  /// In the order of `compare`, which the symbols that parsing makes from these lines will then share.
  std::string declarations() const {
    std::vector<std::pair<Dim, std::string>> sorted(symbols_.begin(), symbols_.end());
    std::ranges::sort(sorted, [](const auto& a, const auto& b) { return loop::compare(a.first, b.first) < 0; });
    std::string text;
    for (const auto& [symbol, identifier] : sorted) {
      const auto [min, max] = symbol->bounds;
      Words arguments;
      if (min != 0) arguments.push_back("min=" + (min == loop::Interval{}.min ? "None" : show(min)));
      if (max != loop::max_size) arguments.push_back("max=" + (max == loop::Interval{}.max ? "None" : show(max)));
      if (symbol->typical != std::clamp<int64_t>(64, min, max)) arguments.push_back("typical=" + show(symbol->typical));
      if (symbol->name != identifier) arguments.push_back("named=" + in_quotes(symbol->name));
      text += fmt::format("{} = symbol({})\n", identifier, joined(arguments));
    }
    return text.empty() ? text : text + "\n";
  }

  /// Gives a value its identifier, and says whether that fails to spell its name.
  bool define(Value value) {
    const std::string& name = value.name();
    values_[value.id()] = name.empty() ? identifiers_.anonymous() : identifiers_.like(name);
    return !name.empty() && values_[value.id()] != name;
  }

  std::string show(Value value) const { return values_[value.id()]; }
  static std::string show(bool flag) { return flag ? "True" : "False"; }
  static std::string show(int64_t number) { return fmt::to_string(number); }
  static std::string show(double number) { return loop::to_string(Scalar::of_real(DType::F64, number)); }
  static std::string show(const std::string& string) { return in_quotes(string); }
  static std::string show(DType dtype) { return std::string(name_of(dtype)); }
  static std::string show(loop::Operation operation) { return escaped(name_of(operation)); }
  std::string show(const Tensor& tensor) const { return text::write_tensor(tensor, options_.elide_constants); }
  std::string show(const TensorType& type) {
    return show(type.dtype) + (type.shape.empty() ? "[()]" : show(type.shape));
  }

  std::string show(const Dim& dim) {
    return loop::to_string(dim, [&](const Dim& symbol) {
      std::string& identifier = symbols_[symbol];
      if (identifier.empty()) identifier = identifiers_.like(symbol->name);
      return identifier;
    });
  }

  template <typename Item>
  std::string show(const std::vector<Item>& items) {
    return "[" + joined(show_each(items)) + "]";
  }

  template <typename Item>
  Words show_each(const std::vector<Item>& items) {
    Words words;
    for (const Item& item : items) words.push_back(show(item));
    return words;
  }

  void line(int depth, std::string_view content) { text_.append(4 * depth, ' ').append(content).push_back('\n'); }

  const Program& program_;
  TextOptions options_;
  Identifiers identifiers_;
  Words values_;
  std::unordered_map<Dim, std::string, loop::ExprHash, loop::ExprSame> symbols_;
  std::string text_;
};

}  // namespace

std::string to_text(const Program& program, const TextOptions& options) {
  return ProgramPrinter(program, options).print();
}

}  // namespace ferrule
