#include "graph/text/literals.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "loop/printer.h"

namespace ferrule::text {
namespace {

using enum Syntax::Kind;

/// Larger tensors are written as bytes.
constexpr int64_t max_listed_elements = 32;

bool is_negated(const Syntax& syntax) {
  return syntax.is(Operator) && syntax.text == "-" && syntax.children.size() == 1;
}
const Syntax& magnitude_of(const Syntax& syntax) { return is_negated(syntax) ? syntax[0] : syntax; }
bool is_hexadecimal(std::string_view number) { return number.starts_with("0x") || number.starts_with("0X"); }

template <typename Result, typename... Base>
Result convert(const Syntax& place, std::string_view digits, Base... base) {
  Result value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base...);
  if (error == std::errc::result_out_of_range) {
    throw place.error("{} is out of range, which is {} to {}", digits, std::numeric_limits<Result>::lowest(),
                      std::numeric_limits<Result>::max());
  }
  if (error != std::errc() || end != digits.data() + digits.size())
    throw place.error("{} is not a number", loop::in_quotes(digits));
  return value;
}

uint64_t read_magnitude(const Syntax& syntax) {
  if (syntax.is(Name)) return syntax.text == "True" ? 1 : 0;
  const std::string_view text = syntax.text;
  return is_hexadecimal(text) ? convert<uint64_t>(syntax, text.substr(2), 16) : convert<uint64_t>(syntax, text, 10);
}

std::vector<int64_t> shape_of_nesting(const Syntax& elements) {
  std::vector<int64_t> shape;
  for (const Syntax* level = &elements; level->is_sequence(); level = level->children.data()) {
    shape.push_back(std::ssize(level->children));
    if (level->children.empty()) break;
  }
  return shape;
}

void gather(const Syntax& elements, std::span<const int64_t> shape, std::vector<const Syntax*>& leaves) {
  if (shape.empty()) return leaves.push_back(&elements);
  if (std::ssize(read_items(elements)) != shape[0])
    throw elements.error("expected {} items, as in the first row", shape[0]);
  for (const Syntax& item : elements.children) gather(item, shape.subspan(1), leaves);
}

Tensor from_bytes(DType dtype, const std::vector<int64_t>& shape, const Syntax& digits) {
  const std::string_view text = read_string(digits);
  const int64_t bytes = byte_size(dtype, shape);
  if (dtype == DType::String) throw digits.error("strings must be listed");
  if (std::ssize(text) != 2 * bytes)
    throw digits.error("expected {} hexadecimal digits, but found {}", 2 * bytes, text.size());
  Tensor tensor = Tensor::allocate(dtype, shape);
  for (int64_t i = 0; i < bytes; ++i)
    tensor.mutable_data<uint8_t>()[i] = convert<uint8_t>(digits, text.substr(2 * i, 2), 16);
  if (bits_of(dtype) < 8) {
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, tensor.at(i));  // Clears the bits that are not used.
  }
  return tensor;
}

Tensor from_elements(DType dtype, const std::vector<int64_t>& shape, const Syntax& elements) {
  if (!elements.is_sequence() && dtype != DType::String) return Tensor::filled(shape, read_scalar(elements, dtype));
  std::vector<const Syntax*> leaves;
  gather(elements, shape_of_nesting(elements), leaves);
  const int64_t count = byte_size(dtype, shape) / bytes_of(dtype);
  if (std::ssize(leaves) != count) throw elements.error("expected {} elements, but found {}", count, leaves.size());
  if (dtype == DType::String) {
    std::vector<std::string> strings;
    strings.reserve(count);
    for (const Syntax* leaf : leaves) strings.push_back(read_string(*leaf));
    return Tensor::of_strings(shape, std::move(strings));
  }
  Tensor tensor = Tensor::allocate(dtype, shape);
  for (int64_t i = 0; i < count; ++i) tensor.set(i, read_scalar(*leaves[i], dtype));
  return tensor;
}

/// Digits lose only the sign and payload of a NaN.
bool can_be_listed(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) return true;
  if (tensor.size() > max_listed_elements) return false;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (std::isnan(tensor.at(i).real()) && tensor.at(i) != Scalar::of_real(tensor.dtype(), NAN)) return false;
  }
  return true;
}

std::string write_elements(const Tensor& tensor) {
  std::vector<std::string> items(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    items[i] = tensor.dtype() == DType::String ? loop::in_quotes(tensor.string_at(i)) : loop::to_string(tensor.at(i));
  }
  return tensor.shape().empty() ? items[0] : fmt::format("[{}]", fmt::join(items, ", "));
}

std::string write_bytes(const Tensor& tensor) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = "hex=\"";
  text.reserve(2 * tensor.bytes() + 8);
  for (const std::byte byte : std::span(tensor.data(), tensor.bytes())) {
    text += digits[static_cast<size_t>(byte) / 16];
    text += digits[static_cast<size_t>(byte) % 16];
  }
  return std::move(text) + '"';
}

}  // namespace

bool is_scalar(const Syntax& syntax) {
  const Syntax& magnitude = magnitude_of(syntax);
  return magnitude.is(Number) || magnitude.is_name("inf") || magnitude.is_name("nan") || syntax.is_name("True") ||
         syntax.is_name("False");
}

bool is_real(const Syntax& syntax) {
  const std::string& text = magnitude_of(syntax).text;
  if (magnitude_of(syntax).is(Name)) return text == "inf" || text == "nan";
  return !is_hexadecimal(text) && text.find_first_of(".eE") != std::string::npos;
}

Scalar read_scalar(const Syntax& syntax, DType dtype) {
  if (!is_scalar(syntax)) throw syntax.error("expected a number");
  const bool is_negative = is_negated(syntax);
  if (is_float(dtype)) {
    const Syntax& digits = magnitude_of(syntax);
    const double value =
        is_real(syntax) ? convert<double>(digits, digits.text) : static_cast<double>(read_magnitude(digits));
    return Scalar::of_real(dtype, is_negative ? -value : value);
  }
  if (is_real(syntax)) throw syntax.error("expected an integer");
  const uint64_t magnitude = read_magnitude(magnitude_of(syntax));
  const uint64_t highest = dtype == DType::U64 ? ~uint64_t{0} : highest_integer(dtype);
  if (magnitude > (is_negative ? -static_cast<uint64_t>(lowest_integer(dtype)) : highest)) {
    throw syntax.error("{}{} does not fit in {}", is_negative ? "-" : "", magnitude, long_name_of(dtype));
  }
  return Scalar::from_bits(dtype, is_negative ? -magnitude : magnitude);
}

int64_t read_integer(const Syntax& syntax) { return read_scalar(syntax, DType::I64).integer(); }

const std::string& read_string(const Syntax& syntax) {
  if (!syntax.is(String)) throw syntax.error("expected a string");
  return syntax.text;
}

DType read_dtype(const Syntax& syntax) {
  const std::optional<DType> dtype = syntax.is(Name) || syntax.is(String) ? dtype_named(syntax.text) : std::nullopt;
  if (!dtype) throw syntax.error("expected an element type, such as f32");
  return *dtype;
}

const std::vector<Syntax>& read_items(const Syntax& syntax) {
  if (!syntax.is_sequence()) throw syntax.error("expected a list");
  return syntax.children;
}

std::span<const Syntax> dims_of_type(const Syntax& type) {
  if (!type.is(Subscript)) return {};
  if (type.children.size() == 2 && type[1].is(Tuple)) return type[1].children;
  return std::span(type.children).subspan(1);
}

bool is_tensor(const Syntax& syntax) {
  if (!syntax.is(Call)) return false;
  // The long names, as in float32(0.5), make scalars in size expressions.
  const std::optional<DType> dtype = syntax[0].is(Name) ? dtype_named(syntax[0].text) : std::nullopt;
  return syntax[0].is(Subscript) || (dtype && name_of(*dtype) == syntax[0].text);
}

Tensor read_tensor(const Syntax& syntax) {
  if (!is_tensor(syntax) || syntax.children.size() != 2) throw syntax.error("expected a tensor, such as f32([1, 2])");
  const Syntax& type = syntax[0];
  const Syntax& data = syntax[1];
  if (data.is_name("..."))
    throw data.error("the elements were left out when this was printed; print it with its constants in full");
  const DType dtype = read_dtype(type.is(Subscript) ? type[0] : type);
  if (dtype == DType::Handle) throw type.error("a constant cannot hold a handle");
  std::vector<int64_t> shape = type.is(Subscript) ? std::vector<int64_t>() : shape_of_nesting(data);
  for (const Syntax& size : dims_of_type(type)) shape.push_back(read_integer(size));
  script::at(type.position, [&] { return byte_size(dtype, shape); });
  return data.is(Keyword) && data.text == "hex" ? from_bytes(dtype, shape, data[0]) : from_elements(dtype, shape, data);
}

std::string write_tensor(const Tensor& tensor, bool elide_if_large) {
  const std::string_view dtype = name_of(tensor.dtype());
  const std::string type =
      tensor.shape().empty() ? std::string(dtype) : fmt::format("{}[{}]", dtype, fmt::join(tensor.shape(), ", "));
  if (elide_if_large && tensor.size() > max_listed_elements) return type + "(...)";
  if (!can_be_listed(tensor)) return type + "(" + write_bytes(tensor) + ")";
  return fmt::format("{}({})", tensor.shape().size() == 1 ? dtype : type, write_elements(tensor));
}

}  // namespace ferrule::text
