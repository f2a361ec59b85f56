#include "importers/onnx/tensor_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/wrong_format.h"
#include "importers/common/wire.h"
#include "importers/onnx/model.h"

namespace ferrule::onnx {
namespace {

constexpr int64_t max_densified_bytes = int64_t{1} << 32;

/// A TensorProto. Its elements are in one of the last five members.
struct TensorFields {
  std::string name;
  std::vector<int64_t> shape;
  int64_t type = 0;
  bool is_external = false;
  std::map<std::string, std::string> external;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
};

TensorFields read_fields(std::string_view message) {
  TensorFields tensor;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: field.append_to(tensor.shape); break;
      case 2: tensor.type = field.integer(); break;
      case 4: field.append_to(tensor.floats); break;
      case 5:
      case 7:
      case 11: field.append_to(tensor.integers); break;
      case 6: tensor.strings.push_back(field.text()); break;
      case 8: tensor.name = field.text(); break;
      case 9: tensor.raw = field.bytes(); break;
      case 10: field.append_to(tensor.doubles); break;
      case 13: tensor.external.insert(read_entry(field.bytes())); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

int64_t element_count(DType dtype, const std::vector<int64_t>& shape) {
  if (shape.size() > max_rank) throw unsupported_error("its rank is {}, and the limit is {}", shape.size(), max_rank);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw model_error("its shape [{}] has a negative size", fmt::join(shape, ", "));
  }
  return byte_size(dtype, shape) / bytes_of(dtype);
}

int stored_bits(DType dtype) { return dtype == DType::Bool ? 8 : bits_of(dtype); }
int64_t stored_bytes(DType dtype, int64_t count) { return (count * stored_bits(dtype) + 7) / 8; }

void require_length(size_t found, int64_t needed, std::string_view unit) {
  if (std::cmp_equal(found, needed)) return;
  throw model_error("it holds {} {}, and its shape takes {}", found, unit, needed);
}

/// Elements narrower than a byte are stored as a stream of bits, lowest first.
Tensor unpack(DType dtype, const std::vector<int64_t>& shape, std::string_view bytes) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  const auto byte = [&](size_t i) -> unsigned { return i < bytes.size() ? static_cast<uint8_t>(bytes[i]) : 0; };
  const int width = bits_of(dtype);
  const unsigned sign = is_signed(dtype) ? 1U << (width - 1) : 0;
  for (int64_t i = 0, bit = 0; i < tensor.size(); ++i, bit += width) {
    const unsigned code = (byte(bit / 8) | byte(bit / 8 + 1) << 8) >> (bit % 8) & ((1U << width) - 1);
    tensor.mutable_data<uint8_t>()[i] = (code ^ sign) - sign;
  }
  return tensor;
}

Tensor from_bytes(DType dtype, const std::vector<int64_t>& shape, std::string_view bytes,
                  std::shared_ptr<const void> owner) {
  require_length(bytes.size(), stored_bytes(dtype, element_count(dtype, shape)), "bytes");
  if (stored_bits(dtype) < 8) return unpack(dtype, shape, bytes);
  if (dtype != DType::Bool) return {dtype, shape, bytes.data(), std::move(owner)};
  Tensor flags = Tensor::allocate(dtype, shape);
  std::ranges::transform(bytes, flags.mutable_data<bool>(), [](char byte) { return byte != 0; });
  return flags;
}

template <typename Real>
Tensor from_reals(DType dtype, const std::vector<int64_t>& shape, const std::vector<Real>& reals) {
  require_length(reals.size(), element_count(dtype, shape), "elements");
  return Tensor(dtype, shape, reals.data(), nullptr).copy();
}

/// Each integer holds the bits of one element or, for the 2- and 4-bit types, one packed byte.
Tensor from_integers(DType dtype, const std::vector<int64_t>& shape, const std::vector<int64_t>& integers) {
  if (stored_bits(dtype) <= 4 || dtype == DType::Bool) {
    return from_bytes(dtype, shape, std::string(integers.begin(), integers.end()), nullptr);
  }
  require_length(integers.size(), element_count(dtype, shape), "elements");
  Tensor tensor = Tensor::allocate(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::from_bits(dtype, integers[i]));
  return tensor;
}

std::optional<uint64_t> number_in(const std::map<std::string, std::string>& entries, const std::string& key) {
  if (!entries.contains(key)) return std::nullopt;
  const std::string& text = entries.at(key);
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw model_error("the {} of its external data is \"{}\", which is not a number of bytes", key, text);
  }
  return number;
}

/// This judges the text alone. ModelFiles judges where links lead.
void require_inside_folder(const std::string& location) {
  const std::filesystem::path path(location);
  if (location.empty() || location.find('\0') != std::string::npos) {
    throw model_error("its external data has no valid location");
  }
  if (path.is_absolute() || std::ranges::count(path, std::filesystem::path("..")) > 0) {
    throw model_error("its external data is at \"{}\", which leaves the model's folder", location)
        .with_help("a location must be a relative path with no \"..\" in it");
  }
}

/// Where value `i` of a sparse tensor goes. `indices` holds one offset for each value, or one row of coordinates.
int64_t sparse_offset(const Tensor& indices, int64_t i, const Tensor& dense) {
  const std::vector<int64_t> limits = indices.shape().size() == 1 ? std::vector{dense.size()} : dense.shape();
  int64_t offset = 0;
  for (int64_t axis = 0; axis < std::ssize(limits); ++axis) {
    const int64_t index = indices.at(i * std::ssize(limits) + axis).integer();
    if (index < 0 || index >= limits[axis])
      throw model_error("its index {} is out of range for a size of {}", index, limits[axis]);
    offset = offset * limits[axis] + index;
  }
  return offset;
}

Tensor densified(const Tensor& values, const Tensor& indices, const std::vector<int64_t>& shape) {
  if (!values || !indices) throw model_error("it needs values and indices");
  if (values.dtype() == DType::String) throw unsupported_error("strings cannot be sparse");
  if (!is_integer(indices.dtype()) || (indices.shape() != std::vector{values.size()} &&
                                       indices.shape() != std::vector{values.size(), std::ssize(shape)})) {
    throw model_error("its indices do not match its {} values", values.size());
  }
  if (element_count(values.dtype(), shape) * bytes_of(values.dtype()) > max_densified_bytes) {
    throw resource_error("made dense, it is past the limit of {} GiB", max_densified_bytes >> 30);
  }
  Tensor dense = Tensor::allocate(values.dtype(), shape);
  std::fill_n(dense.mutable_data(), dense.bytes(), std::byte{0});
  for (int64_t i = 0; i < values.size(); ++i) dense.set(sparse_offset(indices, i, dense), values.at(i));
  return dense;
}

TensorReader::Bytes bytes_in(const Tensor& tensor) {
  return {{reinterpret_cast<const char*>(tensor.data()), tensor.bytes()}, tensor.owner()};
}

/// Null if the source gives none.
const Tensor* given_weight(const ModelSource& source, const TensorFields& stored) {
  const auto found = source.given_weights.find(stored.name);
  if (found == source.given_weights.end()) return nullptr;
  const Tensor& given = found->second;
  const DType dtype = element_type(stored.type);
  if (given.dtype() == dtype && given.shape() == stored.shape) return &given;
  throw input_error("the initializer \"{}\" is {}[{}], and the value given for it is {}[{}]", stored.name,
                    long_name_of(dtype), fmt::join(stored.shape, ", "), long_name_of(given.dtype()),
                    fmt::join(given.shape(), ", "));
}

}  // namespace

NamedTensor TensorReader::read_initializer(std::string_view message) {
  if (source_.given_weights.empty()) return read(message);
  const TensorFields fields = read_fields(message);
  const Tensor* given = given_weight(source_, fields);
  return given != nullptr ? NamedTensor{fields.name, *given} : read(message);
}

std::optional<TensorReader::Bytes> TensorReader::raw_data(std::string_view message, bool is_initializer) {
  const TensorFields fields = read_fields(message);
  if (const Tensor* given = is_initializer ? given_weight(source_, fields) : nullptr) {
    if (given->dtype() != DType::String && stored_bits(given->dtype()) >= 8) return bytes_in(*given);
    throw unsupported_error("the {} value given for \"{}\" cannot be saved", long_name_of(given->dtype()), fields.name);
  }
  if (!fields.is_external) return fields.raw ? std::optional(Bytes{*fields.raw, source_.owner}) : std::nullopt;
  const DType dtype = element_type(fields.type);
  return external_bytes(fields.external, stored_bytes(dtype, element_count(dtype, fields.shape)));
}

NamedTensor TensorReader::read(std::string_view message) {
  TensorFields fields = read_fields(message);
  const std::vector<int64_t>& shape = fields.shape;
  const auto elements = [&] {
    const DType dtype = element_type(fields.type);
    if (dtype == DType::String) {
      require_length(fields.strings.size(), element_count(dtype, shape), "strings");
      return Tensor::of_strings(shape, std::move(fields.strings));
    }
    if (fields.is_external) {
      const Bytes stored = external_bytes(fields.external, stored_bytes(dtype, element_count(dtype, shape)));
      return from_bytes(dtype, shape, stored.bytes, stored.owner);
    }
    if (fields.raw) return from_bytes(dtype, shape, *fields.raw, source_.owner);
    if (dtype == DType::F32) return from_reals(dtype, shape, fields.floats);
    if (dtype == DType::F64) return from_reals(dtype, shape, fields.doubles);
    return from_integers(dtype, shape, fields.integers);
  };
  try {
    return {fields.name, elements()};
  } catch (const Error& error) {
    throw error.at(fmt::format("tensor \"{}\"", fields.name));
  }
}

NamedTensor TensorReader::read_sparse(std::string_view message) {
  NamedTensor values;
  Tensor indices;
  std::vector<int64_t> shape;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) values = read(field.bytes());
    if (field.number() == 2) indices = read(field.bytes()).tensor;
    if (field.number() == 3) field.append_to(shape);
  }
  try {
    return {values.name, densified(values.tensor, indices, shape)};
  } catch (const Error& error) {
    throw error.at(fmt::format("sparse tensor \"{}\"", values.name));
  }
}

TensorReader::Bytes TensorReader::data_file(const std::string& location) {
  const auto normal = [](const std::string& name) { return std::filesystem::path(name).lexically_normal(); };
  for (const auto& [name, contents] : source_.given_files) {
    if (normal(name) == normal(location)) return bytes_in(contents);
  }
  if (source_.path.empty() && source_.data_folder.empty()) {
    throw input_error("its data is in the file \"{}\", and a model given as bytes has no folder", location)
        .with_help("load the model by its path");
  }
  try {
    const std::shared_ptr<const MappedFile> file = source_.files->open(source_.folder() / location);
    return {file->text(), file};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Input) throw;
    throw model_error("its external data is missing: {}", error.what())
        .with_help("keep the model's data files beside it");
  }
}

TensorReader::Bytes TensorReader::external_bytes(const std::map<std::string, std::string>& entries, int64_t needed) {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  require_inside_folder(location);
  const auto [contents, file] = data_file(location);
  try {
    refuse_placeholder(contents, "the model's external data");
  } catch (const Error& error) {
    throw error.at(location);
  }
  const uint64_t offset = number_in(entries, "offset").value_or(0);
  const uint64_t length = number_in(entries, "length").value_or(needed);
  if (offset > contents.size() || length > contents.size() - offset) {
    throw model_error("it takes {} bytes from offset {} of \"{}\", which has {}", length, offset, location,
                      contents.size())
        .with_help("that file is incomplete or belongs to another model");
  }
  return {contents.substr(offset, length), file};
}

std::pair<std::string, std::string> read_entry(std::string_view message) {
  std::pair<std::string, std::string> entry;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) entry.first = field.text();
    if (field.number() == 2) entry.second = field.text();
  }
  return entry;
}

}  // namespace ferrule::onnx
