#include <algorithm>
#include <unordered_map>

#include "base/near_matches.h"
#include "graph/builder.h"
#include "graph/op_table.h"
#include "graph/text/literals.h"
#include "graph/text/sizes.h"
#include "graph/text/text.h"
#include "graph/verify.h"
#include "loop/printer.h"

namespace ferrule {
namespace {

using script::Syntax;
using enum Syntax::Kind;

/// `and_` stands for "and".
std::string_view unescaped(std::string_view identifier) {
  const std::string_view stem = identifier.substr(0, identifier.size() - 1);
  return identifier.ends_with('_') && loop::is_keyword(stem) ? stem : identifier;
}

std::string value_name_for(const std::string& identifier) { return identifier.starts_with('_') ? "" : identifier; }

std::span<const Syntax> arguments_of(const Syntax& call) { return std::span(call.children).subspan(1); }
bool is_call_of(const Syntax& syntax, std::string_view name) { return syntax.is(Call) && syntax[0].is_name(name); }
std::span<const Syntax> one_or_many(const Syntax& syntax) {
  return syntax.is_sequence() ? std::span(syntax.children) : std::span(&syntax, 1);
}

/// Builds the program of one top-level def.
class ProgramReader {
 public:
  explicit ProgramReader(const OpTable& ops) : ops_(ops) {}

  /// A top-level statement other than a def.
  void read_declaration(const Syntax& statement) {
    const bool is_assignment = statement.is(Assign) && statement[0].is(Name);
    if (is_assignment && is_call_of(statement[1], "symbol")) {
      sizes_.declare(statement[0], statement[1]);
    } else if (is_assignment && statement[0].text == "sources") {
      for (const Syntax& source : text::read_items(statement[1])) {
        if (text::read_items(source).size() != 2) throw source.error("expected a node's name and its operator");
        graph_.info().sources.push_back({text::read_string(source[0]), text::read_string(source[1])});
      }
    } else if (is_assignment && statement[0].text == "metadata" && statement[1].is(Dict)) {
      for (size_t i = 0; i < statement[1].children.size(); i += 2) {
        graph_.info().metadata.emplace_back(text::read_string(statement[1][i]), text::read_string(statement[1][i + 1]));
      }
    } else {
      throw statement.error("expected a def, a symbol, sources or metadata");
    }
  }

  Program read(const Syntax& function) {
    const Syntax& returned = read_statements(function);
    Values outputs;
    std::vector<std::string> names;
    if (returned.is(Dict)) {
      for (size_t i = 0; i < returned.children.size(); i += 2) {
        names.push_back(text::read_string(returned[i]));
        outputs.push_back(read_value(returned[i + 1]));
      }
    } else {
      outputs = read_results(returned);
      for (const Value output : outputs) {
        const std::string stem = output.name().empty() ? "output" : output.name();
        std::string name = stem;
        for (int suffix = 1; std::ranges::count(names, name) > 0; ++suffix) name = fmt::format("{}_{}", stem, suffix);
        names.push_back(name);
      }
    }
    Program program = graph_.finish(std::move(outputs), std::move(names));
    try {
      verify_program(program);
    } catch (const Error& error) {
      throw function.error("{}", error.what());
    }
    return program;
  }

 private:
  /// A value, or a region that no node has taken yet.
  struct Binding {
    Value value;
    const Syntax* region = nullptr;
  };

  /// What a call says besides its operator.
  struct Arguments {
    Values inputs;
    std::vector<Region> regions;
    std::vector<Attribute> fields;
    Origin origin;
    const Syntax* names = nullptr;
  };

  /// Opens a scope, adds the arguments and nodes, and gives what the def returns.
  const Syntax& read_statements(const Syntax& function) {
    scopes_.emplace_back();
    for (const Syntax& parameter : function[0].children) read_parameter(parameter);
    const std::span<const Syntax> body = std::span(function.children).subspan(1);
    if (body.empty() || !body.back().is(Return)) throw function.error("{} must end in a return", function.text);
    for (const Syntax& statement : body.first(body.size() - 1)) {
      if (statement.is(Function)) {
        bind(statement, {.region = &statement});
      } else if (statement.is(Assign)) {
        read_assignment(statement[0], statement[1]);
      } else if (statement.is(Call)) {
        read_values(statement);
      } else {
        throw statement.error("expected an assignment, a call or a def");
      }
    }
    return body.back()[0];
  }

  void read_parameter(const Syntax& parameter) {
    const Syntax& annotation = parameter[0];
    const bool is_named = is_call_of(annotation, "named") && annotation.children.size() == 3;
    const std::string name = is_named ? text::read_string(annotation[1]) : value_name_for(parameter.text);
    const TensorType type = sizes_.read_parameter_type(is_named ? annotation[2] : annotation);
    bind(parameter, {script::at(annotation.position, [&] { return graph_.add_input(name, type); })});
  }

  void read_assignment(const Syntax& left, const Syntax& right) {
    const std::span<const Syntax> targets = one_or_many(left);
    const Values values = read_values(right);
    if (values.size() != targets.size())
      throw left.error("there are {} names for {} results", targets.size(), values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const Syntax& target = targets[i];
      if (!target.is(Name) && !target.is(Annotated)) throw target.error("expected a name");
      if (target.is(Annotated) && !same(sizes_.read_type(target[0]), values[i].type())) {
        throw target[0].error("the type of {} is {}", target.text, to_string(values[i].type()));
      }
      if (right.is(Call) && values[i].name().empty()) GraphBuilder::set_name(values[i], value_name_for(target.text));
      bind(target, {values[i]});
    }
  }

  Values read_results(const Syntax& returned) {
    Values results;
    for (const Syntax& item : one_or_many(returned)) std::ranges::copy(read_values(item), std::back_inserter(results));
    return results;
  }

  Value read_value(const Syntax& syntax) {
    const Values values = read_values(syntax);
    if (values.size() != 1) throw syntax.error("expected one value, but this gives {}", values.size());
    return values[0];
  }

  Values read_values(const Syntax& syntax) {
    if (syntax.is(Name)) {
      const Binding* binding = find(syntax.text);
      if (binding == nullptr || !binding->value) throw syntax.error("there is no value named {} here", syntax.text);
      return {binding->value};
    }
    if (text::is_tensor(syntax))
      return add(find_op(syntax, "constant"), {.fields = {text::read_tensor(syntax)}}, syntax);
    if (!syntax.is(Call) || !syntax[0].is(Name))
      throw syntax.error("expected a value: a name, a call, or a tensor such as f32(1)");

    if (++depth_ > max_depth) throw syntax.error("calls and regions are nested more than {} deep", max_depth);
    const Op& op = find_op(syntax, unescaped(syntax[0].text));
    Values outputs = add(op, read_arguments(op, syntax), syntax);
    --depth_;
    return outputs;
  }

  Values add(const Op& op, Arguments arguments, const Syntax& call) {
    graph_.set_origin(std::move(arguments.origin));
    Values outputs;
    try {
      outputs = graph_.add(op.with(arguments.fields), std::move(arguments.inputs), std::move(arguments.regions));
    } catch (const Error& error) {
      throw script::error_at(call.position, error.at(op.name()));
    }
    if (arguments.names != nullptr) {
      const std::span<const Syntax> names = one_or_many(*arguments.names);
      if (names.size() != outputs.size())
        throw arguments.names->error("there are {} names for {} results", names.size(), outputs.size());
      for (size_t i = 0; i < names.size(); ++i) GraphBuilder::set_name(outputs[i], text::read_string(names[i]));
    }
    return outputs;
  }

  Arguments read_arguments(const Op& op, const Syntax& call) {
    Arguments result;
    const std::vector<NamedAttribute> fields = op.attributes();
    for (const NamedAttribute& field : fields) result.fields.push_back(field.value);

    std::span<const Syntax> rest = arguments_of(call);
    for (; !rest.empty() && op.name() != "constant" && is_operand(rest[0]); rest = rest.subspan(1))
      read_operand(rest[0], result);

    std::vector<bool> is_given(fields.size());
    for (size_t position = 0; position < rest.size(); ++position) {
      const Syntax& argument = rest[position];
      if (argument.is(Keyword) && argument.text == "named") {
        result.names = &argument[0];
      } else if (argument.is(Keyword) && argument.text == "origin") {
        result.origin = read_origin(argument[0]);
      } else {
        const size_t i = field_for(argument, position, op);
        if (is_given[i]) throw argument.error("{} is given twice", fields[i].name);
        is_given[i] = true;
        std::visit([&](auto& field) { read_field(argument.is(Keyword) ? argument[0] : argument, field); },
                   result.fields[i]);
      }
    }
    return result;
  }

  static size_t field_for(const Syntax& argument, size_t position, const Op& op) {
    std::vector<std::string> names;
    for (const NamedAttribute& field : op.attributes()) names.emplace_back(field.name);
    if (!argument.is(Keyword)) {
      if (position >= names.size())
        throw argument.error("this is not a value, and {} has no field left for it", op.name());
      return position;
    }
    const auto found = std::ranges::find(names, unescaped(argument.text));
    if (found == names.end())
      throw argument.error("{} has no field named {}{}", op.name(), argument.text, did_you_mean(argument.text, names));
    return found - names.begin();
  }

  /// Whether a positional argument is an input or a region, and not the first field.
  bool is_operand(const Syntax& syntax) {
    if (syntax.is(Name)) {
      const bool may_be_field = text::is_scalar(syntax) || dtype_named(syntax.text) ||
                                loop::operation_named(syntax.text) || sizes_.is_symbol(syntax.text);
      return find(syntax.text) != nullptr || !may_be_field;
    }
    if (text::is_tensor(syntax)) return true;
    if (!syntax.is(Call)) return false;
    // min(x, y) is a node, and min(n, 4) is a size.
    const bool may_be_size = loop::operation_named(syntax[0].text) || dtype_named(syntax[0].text);
    return !may_be_size || (syntax.children.size() > 1 && is_operand(syntax[1]));
  }

  void read_operand(const Syntax& syntax, Arguments& arguments) {
    Binding* binding = syntax.is(Name) ? find(syntax.text) : nullptr;
    if (binding == nullptr || binding->value) return arguments.inputs.push_back(read_value(syntax));
    const Syntax* function = std::exchange(binding->region, nullptr);
    if (function == nullptr) throw syntax.error("the region {} already belongs to a node", syntax.text);
    arguments.regions.push_back(graph_.build_region([&] {
      Values results = read_results(read_statements(*function));
      scopes_.pop_back();
      return results;
    }));
  }

  Origin read_origin(const Syntax& syntax) {
    Origin origin;
    for (const Syntax& item : one_or_many(syntax)) {
      const int64_t position = text::read_integer(item);
      if (position < 0 || position >= std::ssize(graph_.info().sources))
        throw item.error("sources has no item {}", position);
      origin.push_back(static_cast<int>(position));
    }
    return origin;
  }

  static void read_field(const Syntax& syntax, bool& field) {
    field = text::read_scalar(syntax, DType::Bool).bits() != 0;
  }
  static void read_field(const Syntax& syntax, int64_t& field) { field = text::read_integer(syntax); }
  static void read_field(const Syntax& syntax, double& field) { field = text::read_scalar(syntax, DType::F64).real(); }
  static void read_field(const Syntax& syntax, std::string& field) { field = text::read_string(syntax); }
  static void read_field(const Syntax& syntax, DType& field) { field = text::read_dtype(syntax); }
  static void read_field(const Syntax& syntax, Tensor& field) { field = text::read_tensor(syntax); }
  void read_field(const Syntax& syntax, Dim& field) { field = sizes_.read_dim(syntax); }
  void read_field(const Syntax& syntax, TensorType& field) { field = sizes_.read_type(syntax); }

  static void read_field(const Syntax& syntax, loop::Operation& field) {
    const auto operation =
        syntax.is(Name) || syntax.is(String) ? loop::operation_named(unescaped(syntax.text)) : std::nullopt;
    if (!operation) throw syntax.error("expected an operation, such as add");
    field = *operation;
  }

  template <typename Item>
  void read_field(const Syntax& syntax, std::vector<Item>& field) {
    field.clear();
    for (const Syntax& item : text::read_items(syntax)) read_field(item, field.emplace_back());
  }

  const Op& find_op(const Syntax& place, std::string_view name) const {
    if (const Op* op = ops_.find(name)) return *op;
    std::vector<std::string> known;
    for (const auto& entry : ops_.all()) known.emplace_back(entry.first);
    throw place.error("there is no operator named {}{}", name, did_you_mean(name, known));
  }

  void bind(const Syntax& name, Binding binding) {
    if (!scopes_.back().emplace(name.text, binding).second && name.text != "_")
      throw name.error("{} is defined twice", name.text);
  }

  Binding* find(const std::string& identifier) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(identifier); found != scope->end()) return &found->second;
    }
    return nullptr;
  }

  /// A region is read where it is used, so regions side by side in the text can nest.
  static constexpr int max_depth = 400;

  const OpTable& ops_;
  GraphBuilder graph_;
  text::SizeReader sizes_;
  std::vector<std::unordered_map<std::string, Binding>> scopes_;
  int depth_ = 0;
};

}  // namespace

std::vector<NamedProgram> parse_programs(std::string_view text, const OpTable& ops) {
  const std::vector<Syntax> statements = script::parse(text);
  std::vector<NamedProgram> programs;
  for (const Syntax& function : statements) {
    if (!function.is(Function)) continue;
    ProgramReader reader(ops);
    for (const Syntax& statement : statements) {
      if (!statement.is(Function)) reader.read_declaration(statement);
    }
    programs.push_back({function.text, reader.read(function)});
  }
  if (programs.empty()) throw script::error_at({}, "the text has no def");
  return programs;
}

Program parse_program(std::string_view text, const OpTable& ops) {
  std::vector<NamedProgram> programs = parse_programs(text, ops);
  if (programs.size() > 1) throw model_error("expected one def, but the text has {}", programs.size());
  return std::move(programs[0].program);
}

}  // namespace ferrule
