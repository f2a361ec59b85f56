#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "importers/common/common.h"
#include "os/model_files.h"

/// A Paddle program as plain data, in one form for both of its file formats.
namespace ferrule::paddle {

enum class Format : uint8_t {
  Json,     ///< Paddle 3's: operands go by position, and each value is assigned once.
  Pdmodel,  ///< The older protobuf: operands go in named slots, and a variable may be assigned again.
};

/// A lone number is a list of one. Widths differ between versions of Paddle, so they carry no meaning.
struct Attribute {
  std::vector<Scalar> numbers;
  std::string text;
};

using Names = std::vector<std::string>;
/// The variables in each slot. JSON has one slot, with no name, where an empty name is an absent operand.
using Slots = std::map<std::string, Names, std::less<>>;

struct Operation;

struct Block {
  Names arguments;
  std::vector<Operation> operations;
  Names results;
  std::map<std::string, DType> arrays;  ///< The tensor arrays that a .pdmodel file declares here, which start empty.
};

struct Operation {
  std::string op;
  std::string label;  ///< For messages: Paddle's operations have no names, so this is that of an output.
  Slots inputs;
  Slots outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::vector<Block> blocks;
  std::map<std::string, size_t> list_lengths;  ///< For each output in JSON that is a list of tensors.
};

Names names_in(const Slots& slots);
/// With those that the blocks inside read or return.
Names names_read_by(const Operation& operation);
Names names_read_by(const Block& block);

struct Variable {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;  ///< Negative where a size is unknown.
  std::string external_name;   ///< That of an input, output or parameter outside the program.
};

struct Model {
  Format format = Format::Json;
  Block main;
  std::vector<Variable> inputs;
  std::vector<Variable> outputs;
  std::vector<Variable> parameters;
  std::map<std::string, Variable> declared;  ///< Every tensor of a .pdmodel file.
};

Model read_json(std::string_view text);
Model read_pdmodel(std::string_view bytes);
/// A loop of a .pdmodel file lists every outer variable that it assigns, and some of those start as placeholders of
/// another type. This takes out the ones that no later trip and nothing after the loop reads.
void drop_loop_temporaries(Model& model);

/// An element type by its number in the protobuf schema, or by its name in JSON.
DType element_type(int64_t number);
DType element_type(std::string_view name);
/// A TensorDesc message, which the weights file has too. It throws protozero's exceptions.
Variable read_tensor_description(std::string_view message);

/// By the name of their variable.
using Weights = std::map<std::string, Tensor>;

/// Views of a .pdiparams file, which is opened only if there are parameters. Errors name the file and the parameter.
Weights read_weights(ModelFiles& files, const std::filesystem::path& path, std::vector<Variable> parameters);

}  // namespace ferrule::paddle
