// Reads a ProgramDesc. The field numbers are those of Paddle's framework.proto.
#include <algorithm>
#include <set>

#include "importers/common/wire.h"
#include "importers/paddle/model.h"

namespace ferrule::paddle {
namespace {

constexpr int64_t dense_tensor_kind = 7;
constexpr int64_t tensor_array_kind = 13;

Scalar integer(int64_t value) { return Scalar::of_integer(DType::I64, value); }
Scalar real(double value) { return Scalar::of_real(DType::F64, value); }

/// The last field with this number, which holds a message.
std::string_view child(std::string_view message, uint32_t number) {
  std::string_view found;
  for (Fields field(message); field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

Scalar read_scalar(std::string_view message) {
  Scalar value;
  for (Fields field(message); field.next();) {
    if (field.number() == 2 || field.number() == 3) value = integer(field.integer());
    if (field.number() == 4) value = real(field.double_real());
  }
  return value;
}

void read_slot(std::string_view message, Slots& slots) {
  Names& names = slots[std::string(child(message, 1))];
  for (Fields field(message); field.next();) {
    if (field.number() == 2) names.push_back(field.text());
  }
}

void read_attribute(std::string_view message, Operation& operation) {
  const std::string name(child(message, 1));
  if (name == "op_callstack") return;
  Attribute attribute;
  Names variables;
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::vector<double> doubles;
  for (Fields field(message); field.next();) {
    // clang-format off
    switch (field.number()) {
      case 3: case 6: case 10: case 11: case 12: case 13: case 15: field.append_to(integers); break;
      case 4: case 7: field.append_to(floats); break;
      case 16: case 19: field.append_to(doubles); break;
      case 5: attribute.text = field.text(); break;
      case 17: case 18: variables.push_back(field.text()); break;
      case 20: case 21: attribute.numbers.push_back(read_scalar(field.bytes())); break;
      default: break;
    }
    // clang-format on
  }
  for (const int64_t number : integers) attribute.numbers.push_back(integer(number));
  for (const float number : floats) attribute.numbers.push_back(real(number));
  for (const double number : doubles) attribute.numbers.push_back(real(number));
  if (variables.empty()) {
    operation.attributes[name] = std::move(attribute);
  } else {
    operation.inputs[name] = std::move(variables);  // An attribute that is computed.
  }
}

int64_t index_in(const Operation& operation, const std::string& attribute) {
  const auto found = operation.attributes.find(attribute);
  if (found != operation.attributes.end() && found->second.numbers.size() == 1) {
    return found->second.numbers.front().integer();
  }
  throw model_error("a {} operator has no attribute \"{}\"", operation.op, attribute);
}

class PdmodelReader {
 public:
  explicit PdmodelReader(std::string_view program) {
    int64_t operations = 0;
    for (Fields field(program); field.next();) {
      if (field.number() != 1) continue;
      const std::string_view block = field.bytes();
      for (Fields part(block); part.next();) check_node_count(operations += part.number() == 4 ? 1 : 0);
      unread_blocks_.emplace(std::ssize(unread_blocks_), block);
    }
  }

  Model read() && {
    model_.main = read_block(0, 0);
    model_.inputs = take_ports("feed", &Operation::outputs, "Out");
    model_.outputs = take_ports("fetch", &Operation::inputs, "X");
    for (const std::string& name : parameters_) model_.parameters.push_back(model_.declared.at(name));
    drop_loop_temporaries(model_);
    return std::move(model_);
  }

 private:
  Block read_block(int64_t index, int depth) {
    if (depth > max_nesting) throw unsupported_error("blocks are nested more than {} deep", max_nesting);
    const auto message = unread_blocks_.extract(index);
    if (!message) throw model_error("block {} is missing, or is used twice", index);
    Block block;
    for (Fields field(message.mapped()); field.next();) {
      if (field.number() == 3) read_variable(field.bytes(), block);
      if (field.number() == 4) block.operations.push_back(read_operation(field.bytes(), depth));
    }
    return block;
  }

  void read_variable(std::string_view message, Block& block) {
    const std::string_view type = child(message, 2);
    if (last_integer(type, 1) == tensor_array_kind) {
      block.arrays.emplace(child(message, 1), read_tensor_description(child(child(type, 4), 1)).dtype);
    }
    if (last_integer(type, 1) != dense_tensor_kind) return;
    const bool is_parameter = last_integer(message, 3) != 0;
    Variable variable;
    try {
      variable = read_tensor_description(child(child(type, 3), 1));
    } catch (const Error&) {
      if (is_parameter) throw;
      return;  // What computes it is reported, if the model needs it.
    }
    variable.name = variable.external_name = child(message, 1);
    if (is_parameter) parameters_.insert(variable.name);
    model_.declared.emplace(variable.name, variable);
  }

  static int64_t last_integer(std::string_view message, uint32_t number) {
    int64_t found = 0;
    for (Fields field(message); field.next();) {
      if (field.number() == number) found = field.integer();
    }
    return found;
  }

  Operation read_operation(std::string_view message, int depth) {
    Operation operation;
    for (Fields field(message); field.next();) {
      if (field.number() == 1) read_slot(field.bytes(), operation.inputs);
      if (field.number() == 2) read_slot(field.bytes(), operation.outputs);
      if (field.number() == 3) operation.op = field.text();
      if (field.number() == 4) read_attribute(field.bytes(), operation);
    }
    for (const auto& [slot, names] : operation.outputs) {
      const bool is_main_output = slot == "Out" || slot == "Y";
      if (!names.empty() && (operation.label.empty() || is_main_output)) operation.label = names.front();
    }
    if (operation.attributes.contains("sub_block")) {
      operation.blocks.push_back(read_block(index_in(operation, "sub_block"), depth + 1));
    }
    return operation;
  }

  /// Removes the operators of this kind, and returns their variables by column.
  std::vector<Variable> take_ports(std::string_view op, Slots Operation::* side, const std::string& slot) {
    std::multimap<int64_t, Variable> columns;
    for (Operation& operation : model_.main.operations) {
      if (operation.op != op) continue;
      const Names& names = (operation.*side)[slot];
      if (names.size() != 1 || !model_.declared.contains(names.front())) {
        throw unsupported_error("a {} operator names no dense tensor of a supported type", op);
      }
      columns.emplace(index_in(operation, "col"), model_.declared.at(names.front()));
    }
    std::erase_if(model_.main.operations, [&](const Operation& operation) { return operation.op == op; });
    std::vector<Variable> ports;
    for (const auto& [column, variable] : columns) ports.push_back(variable);
    return ports;
  }

  Model model_{.format = Format::Pdmodel};
  std::map<int64_t, std::string_view> unread_blocks_;
  std::set<std::string> parameters_;
};

}  // namespace

DType element_type(int64_t number) {
  using enum DType;
  constexpr std::pair<int64_t, DType> types[] = {{0, Bool},      {1, I16},     {2, I32},  {3, I64}, {4, F16},
                                                 {5, F32},       {6, F64},     {20, U8},  {21, I8}, {22, BF16},
                                                 {32, F8E4M3FN}, {33, F8E5M2}, {37, U32}, {38, U64}};
  for (const auto& [code, dtype] : types) {
    if (code == number) return dtype;
  }
  throw unsupported_error("the element type numbered {} is not supported", number);
}

Variable read_tensor_description(std::string_view message) {
  Variable variable;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) variable.dtype = element_type(field.integer());
    if (field.number() == 2) field.append_to(variable.shape);
  }
  return variable;
}

Model read_pdmodel(std::string_view bytes) {
  try {
    return PdmodelReader(bytes).read();
  } catch (const protozero::exception&) {
    throw model_error("it is cut short, or is not a Paddle program");
  }
}

}  // namespace ferrule::paddle
