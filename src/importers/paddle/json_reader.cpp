// Reads the JSON form of Paddle's intermediate representation, PIR. Its keys are short: "#" is a kind, "D" its data,
// "%" a value's number and "TT" its type; an operation has "I"nputs, "O"utputs and "A"ttributes.
#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

#include "base/error.h"
#include "importers/paddle/model.h"

namespace ferrule::paddle {
namespace {

using Json = nlohmann::json;

std::string name_of_value(const Json& number) {
  return number.get<int64_t>() == 0 ? "" : fmt::format("value_{}", number.get<int64_t>());
}

/// An empty list if there is none.
const Json& list_at(const Json& object, const char* key) {
  static const Json nothing = Json::array();
  return object.contains(key) ? object.at(key) : nothing;
}

void add_number(const Json& number, Attribute& attribute) {
  if (number.is_boolean()) attribute.numbers.push_back(Scalar::of_integer(DType::I64, number.get<bool>() ? 1 : 0));
  if (number.is_number_integer()) attribute.numbers.push_back(Scalar::of_integer(DType::I64, number.get<int64_t>()));
  if (number.is_number_float()) attribute.numbers.push_back(Scalar::of_real(DType::F64, number.get<double>()));
}

/// Adds every number inside a tagged value. That covers lists, and scalars that come with the name of their type.
void read_attribute(const Json& value, Attribute& attribute, int depth = 0) {
  if (depth > max_nesting) throw unsupported_error("an attribute is nested more than {} deep", max_nesting);
  if (value.is_array()) {
    for (const Json& element : value) read_attribute(element, attribute, depth + 1);
  } else if (value.is_string()) {
    attribute.text = value.get<std::string>();
  } else if (value.contains("D")) {
    read_attribute(value.at("D"), attribute, depth + 1);
  } else if (value.contains("VD")) {
    const auto word = value.at("VD").get<std::string>();
    attribute.numbers.push_back(Scalar::of_real(DType::F64, word == "INF"    ? INFINITY
                                                            : word == "-INF" ? -INFINITY
                                                                             : NAN));
  } else {
    add_number(value, attribute);
  }
}

Variable read_variable(const Json& result, std::string external_name) {
  const Json& type = result.at("TT");
  if (type.at("#") != "0.t_dtensor") throw unsupported_error("\"{}\" is not a dense tensor", external_name);
  const auto element = type.at("D").at(0).at("#").get<std::string>();
  return {name_of_value(result.at("%")), element_type(std::string_view(element).substr(element.find('_') + 1)),
          type.at("D").at(1).get<std::vector<int64_t>>(), std::move(external_name)};
}

/// Without its dialect if that is one of Paddle's own, and without the underscore that marks a form working in place.
std::string operator_name(std::string name) {
  if (name.starts_with("0.")) return "builtin" + name.substr(1);
  if (name.starts_with("1.") || name.starts_with("2.")) name.erase(0, 2);
  if (name.ends_with('_')) name.pop_back();
  return name;
}

/// Whether the first result takes the place of an operand. Some operators are marked as working in place for the sake
/// of their statistics, which change only in training.
bool overwrites_operand(const std::string& op, bool is_marked) {
  const bool has_statistics =
      op == "batch_norm" || op == "rnn" || op == "moving_average_abs_max_scale" || op.find("quantize") != op.npos;
  return op == "array_pop" || (is_marked && !has_statistics);
}

/// A Python variable that has no value before a loop or branch starts as a scalar, declared with the shape that it gets
/// later. This gives it that rank from the start.
void reshape_placeholder(Operation& full, const Json& result) {
  std::vector<Scalar>& shape = full.attributes["shape"].numbers;
  if (!shape.empty()) return;
  for (const int64_t size : read_variable(result, full.label).shape) {
    shape.push_back(Scalar::of_integer(DType::I64, size < 0 ? 1 : size));
  }
}

bool is_persistable(const Json& operation) {
  Attribute flags;
  for (const char* key : {"A", "OA"}) {
    for (const Json& entry : list_at(operation, key)) {
      if (entry.at("N") == "persistable") read_attribute(entry.at("AT"), flags);
    }
  }
  return !flags.numbers.empty() && flags.numbers.front().integer() != 0;
}

class JsonReader {
 public:
  Model read(const Json& file) && {
    if (!file.contains("base_code") || file.at("base_code").at("magic") != "pir") {
      throw model_error("it is JSON, but not a Paddle program");
    }
    model_.main = read_block(file.at("program").at("regions").at(0), 0);
    for (const auto& [column, output] : outputs_) model_.outputs.push_back(output);
    return std::move(model_);
  }

 private:
  Block read_block(const Json& region, int depth) {
    if (depth > max_nesting) throw unsupported_error("blocks are nested more than {} deep", max_nesting);
    Block block;
    if (region.at("blocks").empty()) return block;
    const Json& source = region.at("blocks").at(0);
    for (const Json& argument : list_at(source, "args")) block.arguments.push_back(define(argument.at("#"), depth));
    for (const Json& entry : source.at("ops")) {
      if (entry.at("#") == "p") {
        model_.parameters.push_back(read_variable(entry.at("O"), entry.at("A").at(3).get<std::string>()));
        continue;
      }
      Operation operation = read_operation(entry, depth);
      if (operation.op == "data" || operation.op == "feed") {
        (is_persistable(entry) ? model_.parameters : model_.inputs)
            .push_back(read_variable(entry.at("O").at(0), operation.attributes["name"].text));
      } else if (operation.op == "fetch") {
        add_output(entry, operation);
      } else if (operation.op == "yield") {
        block.results = operation.inputs[""];
      } else {
        block.operations.push_back(std::move(operation));
      }
    }
    return block;
  }

  Operation read_operation(const Json& entry, int depth) {
    Operation operation{.op = operator_name(entry.at("#").get<std::string>())};
    Names& inputs = operation.inputs[""];
    Names& outputs = operation.outputs[""];
    for (const Json& operand : list_at(entry, "I")) inputs.push_back(variable_of(operand));
    for (const Json& result : list_at(entry, "O")) {
      outputs.push_back(define(result.at("%"), depth));
      if (result.at("TT").at("#") == "0.t_vec") operation.list_lengths[outputs.back()] = result.at("TT").at("D").size();
    }
    for (const Json& attribute : list_at(entry, "A")) {
      read_attribute(attribute.at("AT"), operation.attributes[attribute.at("N").get<std::string>()]);
    }
    if (!outputs.empty()) {
      // It starts with the path of the layer, as in "/ResNet/Conv2D/".
      operation.label = operation.attributes["struct_name"].text + outputs.front();
      if (overwrites_operand(operation.op, entry.at("#").get<std::string>().ends_with('_'))) write_in_place(operation);
    }
    if (operation.op == "full" && !outputs.empty()) reshape_placeholder(operation, entry.at("O").at(0));
    if (entry.contains("regions")) read_regions(entry.at("regions"), depth, operation);
    return operation;
  }

  std::string define(const Json& number, int depth) {
    depths_[name_of_value(number)] = depth;
    return name_of_value(number);
  }

  std::string variable_of(const Json& operand) const {
    const std::string name = name_of_value(operand.at("%"));
    return aliases_.contains(name) ? aliases_.at(name) : name;
  }

  /// Makes the result one variable with the operand that it overwrites.
  void write_in_place(Operation& operation) {
    const Names& inputs = operation.inputs[""];
    const size_t target = operation.op == "assign_out" || operation.op == "where" ? 1 : 0;
    if (target >= inputs.size()) return;
    std::string& result = operation.outputs[""].front();
    aliases_[result] = inputs[target];
    overwritten_.insert(result = inputs[target]);
  }

  /// What the blocks overwrite outside themselves becomes one more result of each, which a loop also carries.
  void read_regions(const Json& regions, int depth, Operation& operation) {
    std::set<std::string> earlier = std::exchange(overwritten_, {});
    for (const Json& region : regions) operation.blocks.push_back(read_block(region, depth + 1));
    std::erase_if(overwritten_, [&](const std::string& name) { return depths_[name] > depth; });
    for (const std::string& name : overwritten_) {
      operation.outputs[""].push_back(name);
      if (operation.op == "while") operation.inputs[""].push_back(name);
      for (Block& block : operation.blocks) {
        block.results.push_back(name);
        if (operation.op == "while") block.arguments.push_back(name);
      }
    }
    overwritten_.merge(earlier);
  }

  void add_output(const Json& entry, Operation& fetch) {
    Variable output = read_variable(entry.at("O").at(0), fetch.attributes["name"].text);
    output.name = variable_of(entry.at("I").at(0));
    const std::vector<Scalar>& column = fetch.attributes["col"].numbers;
    outputs_.emplace(column.empty() ? 0 : column.front().integer(), std::move(output));
  }

  Model model_;
  std::multimap<int64_t, Variable> outputs_;
  std::map<std::string, int> depths_;  ///< How deeply nested the block that defines each value is.
  std::map<std::string, std::string> aliases_;
  std::set<std::string> overwritten_;
};

}  // namespace

DType element_type(std::string_view name) {
  const std::optional<DType> dtype = name == "ui8" ? DType::U8 : dtype_named(name);
  if (dtype && *dtype != DType::String && *dtype != DType::Handle) return *dtype;
  throw unsupported_error("the element type \"{}\" is not supported", name);
}

Model read_json(std::string_view text) {
  // Each operation has this key once. Parsed, the text takes many times its size.
  constexpr std::string_view results_key = "\"O\"";
  int64_t operations = 0;
  for (size_t at = text.find(results_key); at != text.npos; at = text.find(results_key, at + 1)) {
    check_node_count(++operations);
  }
  try {
    return JsonReader().read(Json::parse(text));
  } catch (const Json::exception& error) {
    throw model_error("it is cut short, or is not a Paddle program: {}", error.what());
  }
}

}  // namespace ferrule::paddle
