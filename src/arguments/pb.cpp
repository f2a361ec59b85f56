#include "arguments/array_files.h"
#include "driver/source_files.h"
#include "importers/common/wire.h"
#include "importers/onnx/tensor_reader.h"

namespace ferrule::arguments {
namespace {

// The same in a SequenceProto and an OptionalProto.
constexpr uint32_t tensor_field = 3;
constexpr uint32_t sequence_field = 5;

/// It is copied, as its file may be overwritten while the model runs.
onnx::NamedTensor read_tensor(onnx::TensorReader& reader, std::string_view message) {
  const auto [name, tensor] = reader.read(message);
  return {name, tensor.copy()};
}

ffi::Any read_sequence(onnx::TensorReader& reader, std::string_view message) {
  std::vector<ffi::Any> items;
  for (Fields field(message); field.next();) {
    if (field.number() == tensor_field) items.emplace_back(read_tensor(reader, field.bytes()).tensor);
  }
  return ffi::Any::list(std::move(items));
}

ffi::Any read_optional(onnx::TensorReader& reader, std::string_view message) {
  for (Fields field(message); field.next();) {
    if (field.number() == tensor_field) return read_tensor(reader, field.bytes()).tensor;
    if (field.number() == sequence_field) return read_sequence(reader, field.bytes());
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
  return port.is_sequence ? parse_file(path, read_sequence) : read_pb_tensor(path).second;
}

}  // namespace ferrule::arguments
