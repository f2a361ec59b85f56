#include "cli/inputs.h"

#include <fmt/format.h>

#include <random>

#include "arguments/array_files.h"
#include "base/error.h"
#include "cli/output.h"
#include "cli/test_data.h"

namespace ferrule::cli {
namespace {

/// Integers wider than a byte are usually indices, so they are 0 or 1, which fit any table that offers a choice.
Scalar sample_element(const runtime::Port& port, std::mt19937_64& random) {
  if (port.name.find("mask") != std::string::npos) return Scalar::of_integer(port.dtype, 1);
  if (is_float(port.dtype)) return Scalar::of_real(port.dtype, static_cast<double>(random() >> 11) * 0x1p-53);
  return Scalar::from_bits(port.dtype, bytes_of(port.dtype) == 1 ? random() : random() % 2);
}

Tensor sample_tensor(const runtime::Port& port, std::mt19937_64& random) {
  if (!port.shape) {
    throw input_error("cannot make a sample of the input \"{}\", whose rank is not declared", port.name)
        .with_help("give the inputs with -i, or the shape with --shapes");
  }
  std::vector<int64_t> shape;
  for (const runtime::Axis& axis : *port.shape) shape.push_back(axis.typical);
  if (port.dtype == DType::String) {
    return Tensor::of_strings(shape, std::vector<std::string>(byte_size(DType::U8, shape), "sample"));
  }
  Tensor tensor = Tensor::allocate(port.dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, sample_element(port, random));
  return tensor;
}

/// It has one entry.
ffi::Any sample_map(const runtime::Port& port, std::mt19937_64& random) {
  const std::vector one = {runtime::Axis::fixed(1)};
  return ffi::Any::list({sample_tensor({.dtype = *port.key_dtype, .shape = one}, random),
                         sample_tensor({.dtype = port.dtype, .shape = one}, random)});
}

std::vector<ffi::Any> sample_inputs(const std::vector<runtime::Port>& ports, int64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<ffi::Any> inputs(ports.size());
  std::vector<std::string> described;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].is_required()) continue;
    const ffi::Any sample = ports[i].key_dtype ? sample_map(ports[i], random) : sample_tensor(ports[i], random);
    inputs[i] = ports[i].is_sequence ? ffi::Any::list({sample}) : sample;
    described.push_back(fmt::format("{}: {}", printable(ports[i].name),
                                    ports[i].key_dtype ? type_text(ports[i]) : type_text(sample.tensor())));
  }
  if (!described.empty()) {
    fmt::print(stderr, "no -i was given, so these are sample inputs (seed {}): {}\n", seed, fmt::join(described, ", "));
  }
  return inputs;
}

}  // namespace

std::vector<std::filesystem::path> data_sets_named_by(const std::string& argument) {
  std::vector<std::filesystem::path> data_sets = data_sets_in(argument);
  if (data_sets.empty() && is_folder(argument)) {
    throw input_error("the folder {} has no test_data_set_0 or input_0.pb in it", argument);
  }
  return data_sets;
}

void InputFlags::declare(Command& command) {
  command.option(
      "-i,--input", "NAME=FILE.npy|FILE.npz", [this](const std::string& text) { files.push_back(text); },
      "Inputs, also as ONNX .pb tensors or a test folder; may be repeated. Without it, seeded samples are used");
}

GivenInputs InputFlags::read(const ModelFlags& model) const {
  std::vector<std::filesystem::path> data_sets;
  std::vector<std::string> array_files;
  if (files.empty()) data_sets = data_sets_in(model.path);
  for (const std::string& argument : files) {
    if (!is_folder(argument)) {
      array_files.push_back(argument);
    } else if (!std::exchange(data_sets, data_sets_named_by(argument)).empty()) {
      throw input_error("-i names more than one folder, and each has all the inputs");
    }
  }
  if (data_sets.empty()) return {.are_given = !files.empty(), .arrays = read_arrays(array_files)};
  if (data_sets.size() > 1) fmt::print(stderr, "the inputs are those in {}\n", printable(data_sets.front().native()));
  return {true, data_sets.front(), read_arrays(array_files)};
}

std::vector<ffi::Any> arrange_inputs(const std::vector<runtime::Port>& ports, const GivenInputs& given,
                                     const driver::Options& options) {
  if (!given.are_given) return sample_inputs(ports, options.seed.value_or(0));
  std::vector<ffi::Any> inputs(ports.size());
  if (!given.data_set.empty()) inputs = read_data_set_inputs(given.data_set, ports);
  for (const auto& [name, value] : values_of_ports(given.arrays, ports)) {
    inputs[runtime::find_input(ports, name)] = value;
  }
  return inputs;
}

bool make_typical(driver::Options& options, std::span<const runtime::Port> ports, std::span<const ffi::Any> inputs) {
  bool has_changed = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].shape || inputs[i].tag() != FERRULE_TENSOR) continue;
    const std::vector<int64_t>& sizes = inputs[i].tensor().shape();
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == (*ports[i].shape)[axis].typical) continue;
      std::optional<SizeRange>& range = options.shapes.try_emplace(ports[i].name, sizes.size()).first->second[axis];
      range = range.value_or(SizeRange());
      range->typical = sizes[axis];
      has_changed = true;
    }
  }
  return has_changed;
}

std::string type_text(const Tensor& tensor) {
  return fmt::format("{}[{}]", long_name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "));
}

}  // namespace ferrule::cli
