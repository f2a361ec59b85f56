#include <algorithm>

#include "arguments/array_files.h"
#include "driver/source_files.h"
#include "importers/common/wire.h"
#include "importers/onnx/tensor_reader.h"

namespace ferrule::arguments {
namespace {

// The same in a SequenceProto and an OptionalProto.
constexpr uint32_t tensor_field = 3;
constexpr uint32_t sequence_field = 5;
constexpr uint32_t map_field = 6;

/// It is copied, as its file may be overwritten while the model runs.
onnx::NamedTensor read_tensor(onnx::TensorReader& reader, std::string_view message) {
  const auto [name, tensor] = reader.read(message);
  return {name, tensor.copy()};
}

ffi::Any read_map(onnx::TensorReader& reader, std::string_view message);

ffi::Any read_sequence(onnx::TensorReader& reader, std::string_view message) {
  std::vector<ffi::Any> items;
  for (Fields field(message); field.next();) {
    if (field.number() == tensor_field) items.emplace_back(read_tensor(reader, field.bytes()).tensor);
    if (field.number() == map_field) items.push_back(read_map(reader, field.bytes()));
  }
  return ffi::Any::list(std::move(items));
}

/// A MapProto has each of its values as a tensor of one element.
Tensor vector_of(std::span<const Tensor> elements) {
  const DType dtype = elements.empty() ? DType::F32 : elements.front().dtype();
  const Tensor vector = Tensor::allocate(dtype, {std::ssize(elements)});
  std::byte* next = vector.mutable_data();
  for (const Tensor& element : elements) {
    if (element.dtype() != dtype || element.size() != 1)
      throw input_error("a map's values must be scalars of one type");
    next = std::copy_n(element.data(), element.bytes(), next);
  }
  return vector.copy();  // So that it owns its strings.
}

ffi::Any read_map(onnx::TensorReader& reader, std::string_view message) {
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  std::vector<Tensor> values;
  for (Fields field(message); field.next();) {
    if (field.number() == 3) field.append_to(integers);
    if (field.number() == 4) strings.push_back(field.text());
    if (field.number() != 5) continue;
    for (Fields item(field.bytes()); item.next();) {
      if (item.number() == tensor_field) values.push_back(read_tensor(reader, item.bytes()).tensor);
    }
  }
  return ffi::Any::list(
      {strings.empty() ? Tensor::of_integers(integers) : Tensor::of_strings({std::ssize(strings)}, strings),
       vector_of(values)});
}

ffi::Any read_optional(onnx::TensorReader& reader, std::string_view message) {
  for (Fields field(message); field.next();) {
    if (field.number() == tensor_field) return read_tensor(reader, field.bytes()).tensor;
    if (field.number() == sequence_field) return read_sequence(reader, field.bytes());
    if (field.number() == map_field) return read_map(reader, field.bytes());
  }
  return {};
}

template <typename Read>
auto parse_file(const std::filesystem::path& path, Read read) {
  ModelSource source{.path = path};
  const std::shared_ptr<const MappedFile> file = source.files->open(path);
  source.owner = file;
  onnx::TensorReader reader(source);
  try {
    return driver::reading(source, [&] { return read(reader, file->text()); });
  } catch (const protozero::exception&) {
    throw input_error("{}: it is not an ONNX tensor, or it has been cut short", path.native());
  } catch (const Error& error) {
    throw input_error("{}: it cannot be read as an ONNX tensor: {}", path.native(), error.what());
  }
}

}  // namespace

std::pair<std::string, Tensor> read_pb_tensor(const std::filesystem::path& path) {
  const auto [name, tensor] = parse_file(path, read_tensor);
  return {name, tensor};
}

ffi::Any read_pb_value(const std::filesystem::path& path, const runtime::Port& port) {
  if (port.is_optional) return parse_file(path, read_optional);
  if (port.is_sequence) return parse_file(path, read_sequence);
  return port.key_dtype ? parse_file(path, read_map) : read_pb_tensor(path).second;
}

}  // namespace ferrule::arguments
