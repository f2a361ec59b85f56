#include "maps.h"

#include "base/error.h"
#include "ffi/zipped_rows.h"

namespace ferrule::python {
namespace {

/// NumPy would turn a mix of numbers and strings into strings.
Tensor map_part_from(const nb::list& items, DType dtype, std::string_view role) {
  std::vector<std::string> strings;
  for (const nb::handle item : items) {
    const bool is_text = nb::isinstance<nb::str>(item) || nb::isinstance<nb::bytes>(item);
    if (is_text != (dtype == DType::String)) {
      throw input_error("expected {} of type {}, got {}", role, long_name_of(dtype), nb::repr(item).c_str());
    }
    if (is_text) strings.push_back(bytes_from(item));
  }
  if (dtype != DType::String) return tensor_from(items, dtype);
  const int64_t count = std::ssize(strings);
  return Tensor::of_strings({count}, std::move(strings));
}

ffi::Any map_from(nb::handle object, const runtime::Port& port) {
  if (!nb::isinstance<nb::dict>(object)) throw input_error("expected a dict, got {}", nb::inst_name(object).c_str());
  const auto dict = nb::borrow<nb::dict>(object);
  return ffi::Any::list(
      {map_part_from(dict.keys(), *port.key_dtype, "keys"), map_part_from(dict.values(), port.dtype, "values")});
}

nb::object element_from(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::F32) return nb::float_(tensor.get<float>(i));
  if (tensor.dtype() == DType::String) return text_from(tensor.string_at(i));
  if (is_float(tensor.dtype())) return nb::float_(tensor.at(i).real());
  return is_unsigned(tensor.dtype()) ? nb::int_(tensor.at(i).bits()) : nb::int_(tensor.at(i).integer());
}

/// Makes dicts with the same keys, which are converted and hashed just once.
class DictMaker {
 public:
  explicit DictMaker(const Tensor& keys) {
    for (int64_t i = 0; i < keys.size(); ++i) blank_[keys_.emplace_back(element_from(keys, i))] = nb::none();
  }

  nb::dict with_values(const Tensor& values, int64_t row = 0) const {
    // A copy has room for all the keys from the start.
    auto dict = nb::steal<nb::dict>(PyDict_Copy(blank_.ptr()));
    if (!dict.is_valid()) throw nb::python_error();
    int64_t next = row * std::ssize(keys_);
    for (const nb::object& key : keys_) dict[key] = element_from(values, next++);
    return dict;
  }

 private:
  std::vector<nb::object> keys_;
  nb::dict blank_;
};

nb::dict dict_from(const ffi::Any& map) {
  return DictMaker(map.items()[0].tensor()).with_values(map.items()[1].tensor());
}

}  // namespace

ffi::Any maps_from(nb::handle object, const runtime::Port& port) {
  if (!port.is_sequence) return map_from(object, port);
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) {
    throw input_error("expected a list of dicts, got {}", nb::inst_name(object).c_str());
  }
  std::vector<ffi::Any> maps;
  for (const nb::handle item : object) maps.push_back(map_from(item, port));
  return ffi::Any::list(std::move(maps));
}

nb::object dicts_from(const ffi::Any& value, const runtime::Port& port) {
  if (value.is_none()) return nb::none();
  if (!port.is_sequence) return dict_from(value);
  nb::list dicts;
  if (const ffi::ZippedRows* zipped = ffi::zipped_rows_of(value)) {
    const DictMaker maker(zipped->keys);
    for (int64_t row = 0; row < zipped->rows.shape()[0]; ++row) dicts.append(maker.with_values(zipped->rows, row));
  } else {
    for (const ffi::Any& map : value.items()) dicts.append(dict_from(map));
  }
  return dicts;
}

}  // namespace ferrule::python
