#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/wrong_format.h"
#include "importers/common/wire.h"
#include "importers/paddle/model.h"
#include "os/mapped_file.h"

namespace ferrule::paddle {
namespace {

std::string type_text(const Variable& variable) {
  return fmt::format("{}[{}]", long_name_of(variable.dtype), fmt::join(variable.shape, ", "));
}

std::vector<int64_t> without_ones(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

/// The file is one record after another, with no names and no count.
class Records {
 public:
  explicit Records(std::shared_ptr<const MappedFile> file) : file_(std::move(file)), rest_(file_->text()) {
    refuse_placeholder(rest_, "the weights");
  }

  size_t bytes_left() const { return rest_.size(); }

  Tensor take_tensor(const Variable& expected) {
    take_version();
    for (auto levels = take<uint64_t>(); levels > 0; --levels) take_bytes(take<uint64_t>());  // Sequence offsets.
    take_version();
    const Variable found = take_description();
    const auto fits = [](int64_t size, int64_t declared) { return size == declared || declared < 0; };
    // Paddle once wrote scalars as vectors of one, and its quantisers write a vector of scales as a matrix of one row.
    const bool is_reshaped = without_ones(found.shape) == without_ones(expected.shape);
    // Quantising weights leaves their declarations as they were.
    const bool is_quantized = found.dtype == DType::I8 && is_float(expected.dtype);
    if ((found.dtype != expected.dtype && !is_quantized) ||
        !(is_reshaped || std::ranges::equal(found.shape, expected.shape, fits))) {
      throw model_error("the file holds {} where the model has {}", type_text(found), type_text(expected));
    }
    const std::string_view elements = take_bytes(byte_size(found.dtype, found.shape));
    return {found.dtype, is_reshaped ? expected.shape : found.shape, elements.data(), file_};
  }

 private:
  std::string_view take_bytes(uint64_t count) {
    if (count > rest_.size()) throw model_error("the file is cut short");
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  template <typename Integer>
  Integer take() {
    Integer value = 0;
    std::memcpy(&value, take_bytes(sizeof value).data(), sizeof value);
    return value;
  }

  void take_version() {
    if (take<uint32_t>() != 0) throw model_error("the file holds no tensor there");
  }

  Variable take_description() {
    try {
      return read_tensor_description(take_bytes(take<uint32_t>()));
    } catch (const protozero::exception&) {
      throw model_error("the file holds no tensor there");
    }
  }

  std::shared_ptr<const MappedFile> file_;
  std::string_view rest_;
};

}  // namespace

Weights read_weights(ModelFiles& files, const std::filesystem::path& path, std::vector<Variable> parameters) {
  // Paddle saves them in the order of their names, each once.
  std::ranges::stable_sort(parameters, {}, &Variable::external_name);
  Weights weights;
  std::optional<Records> records;
  const Variable* previous = nullptr;
  for (const Variable& parameter : parameters) {
    try {
      if (!records) records.emplace(files.open(path));
      const bool is_repeated = previous != nullptr && previous->external_name == parameter.external_name;
      weights[parameter.name] = is_repeated ? weights.at(previous->name) : records->take_tensor(parameter);
      previous = &parameter;
    } catch (const Error& error) {
      throw model_error("cannot read the parameter \"{}\" from {}: {}", parameter.external_name, path.string(),
                        error.what())
          .with_help("keep the .pdiparams file that was exported with the program beside it, under the same name");
    }
  }
  if (records && records->bytes_left() > 0) {
    throw model_error("{} has {} bytes after the model's last parameter, \"{}\"", path.string(), records->bytes_left(),
                      parameters.back().external_name)
        .with_help("it was probably exported with another program");
  }
  return weights;
}

}  // namespace ferrule::paddle
