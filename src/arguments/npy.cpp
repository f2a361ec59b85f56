#include <fmt/format.h>
#include <utf8cpp/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "arguments/array_files.h"
#include "base/wrong_format.h"
#include "runtime/port.h"

namespace ferrule::arguments {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t header_alignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

// clang-format off
constexpr auto type_codes = std::to_array<TypeCode>({
    {"b1", DType::Bool},
    {"i1", DType::I8}, {"i2", DType::I16}, {"i4", DType::I32}, {"i8", DType::I64},
    {"u1", DType::U8}, {"u2", DType::U16}, {"u4", DType::U32}, {"u8", DType::U64},
    {"f2", DType::F16}, {"f4", DType::F32}, {"f8", DType::F64},
});
// clang-format on

/// The file's header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
struct Header {
  std::string_view type_code;
  bool is_big_endian = false;
  bool is_column_major = false;
  std::vector<int64_t> shape;
};

Error malformed() { return input_error("its header is malformed"); }

std::string_view take(std::string_view& contents, size_t count) {
  if (count > contents.size()) throw input_error("it is cut short");
  const std::string_view taken = contents.substr(0, count);
  contents.remove_prefix(count);
  return taken;
}

std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t place = header.find(key);
  const size_t start = place == header.npos ? place : header.find_first_not_of(": ", place + key.size());
  if (start == header.npos) throw malformed();
  return header.substr(start);
}

std::string_view enclosed(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == text.npos) throw malformed();
  return text.substr(1, end - 1);
}

std::vector<int64_t> parse_sizes(std::string_view text) {
  std::vector<int64_t> sizes;
  for (size_t start = 0; (start = text.find_first_not_of(", ", start)) != text.npos;) {
    const auto [end, failure] = std::from_chars(text.begin() + start, text.end(), sizes.emplace_back());
    if (failure != std::errc() || sizes.size() > max_rank) throw malformed();
    start = end - text.begin();
  }
  return sizes;
}

Header take_header(std::string_view& contents) {
  if (!contents.starts_with(magic)) {
    refuse_wrong_format(contents, "a .npy file", ErrorKind::Input);
    throw input_error("it is not a .npy file");
  }
  const char major_version = take(contents, magic.size() + 2)[magic.size()];
  const std::string_view length_bytes = take(contents, major_version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const std::string_view text = take(contents, length);
  const std::string_view description = after_key(text, "'descr'");
  if (description.starts_with('[')) {
    throw input_error("it holds a structured array").with_help("save one of its fields instead");
  }
  const std::string_view type = enclosed(description, '\'', '\'');
  if (type.size() < 2) throw malformed();
  return {.type_code = type.substr(1),
          .is_big_endian = type[0] == '>',
          .is_column_major = after_key(text, "'fortran_order'").starts_with("True"),
          .shape = parse_sizes(enclosed(after_key(text, "'shape'"), '(', ')'))};
}

Tensor read_numbers(std::string_view contents, DType dtype, const std::vector<int64_t>& shape, bool is_big_endian) {
  Tensor tensor = Tensor(dtype, shape, take(contents, byte_size(dtype, shape)).data(), nullptr).copy();
  const int width = bytes_of(dtype);
  for (int64_t i = 0; is_big_endian && i < tensor.size(); ++i) {
    std::reverse(tensor.mutable_data() + i * width, tensor.mutable_data() + (i + 1) * width);
  }
  return tensor;
}

/// Each string is a row of bytes ("S") or of code points ("U"), padded with zeros.
Tensor read_strings(std::string_view contents, const Header& header) {
  const std::vector<int64_t> width = parse_sizes(header.type_code.substr(1));
  if (width.size() != 1 || width[0] < 1) throw malformed();
  std::vector<int64_t> shape = header.shape;
  shape.push_back(width[0]);
  const bool is_text = header.type_code[0] == 'U';
  const Tensor units = read_numbers(contents, is_text ? DType::U32 : DType::U8, shape, header.is_big_endian);
  std::vector<std::string> strings(units.size() / width[0]);
  for (int64_t i = 0; i < units.size(); ++i) {
    std::string& string = strings[i / width[0]];
    if (is_text) {
      utf8::unchecked::append(units.get<char32_t>(i), std::back_inserter(string));
    } else {
      string += units.get<char>(i);
    }
  }
  for (std::string& string : strings) string.erase(string.find_last_not_of('\0') + 1);
  return Tensor::of_strings(header.shape, std::move(strings));
}

Tensor read_elements(std::string_view contents, const Header& header) {
  if (header.type_code[0] == 'U' || header.type_code[0] == 'S') return read_strings(contents, header);
  const auto type = std::ranges::find(type_codes, header.type_code, &TypeCode::code);
  if (type == type_codes.end()) {
    throw input_error("its element type \"{}\" is not supported", header.type_code)
        .with_help("save the array as integers, floats, bools or fixed-width strings");
  }
  return read_numbers(contents, type->dtype, header.shape, header.is_big_endian);
}

std::string assemble(std::string_view type_code, const std::vector<int64_t>& shape, const void* data, size_t bytes) {
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", type_code,
                                   fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  const size_t unpadded = magic.size() + 4 + header.size() + 1;
  header.append(header_alignment - unpadded % header_alignment, ' ').push_back('\n');
  std::string contents(magic);
  contents += {'\1', '\0', static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return contents.append(header).append(static_cast<const char*>(data), bytes);
}

std::string format_strings(const Tensor& tensor) {
  std::vector<std::u32string> rows;
  size_t width = 1;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    width = std::max(width, rows.emplace_back(utf8::utf8to32(utf8::replace_invalid(tensor.string_at(i)))).size());
  }
  std::u32string padded;
  for (const std::u32string& row : rows) padded.append(row).append(width - row.size(), 0);
  return assemble(fmt::format("U{}", width), tensor.shape(), padded.data(), padded.size() * sizeof(char32_t));
}

}  // namespace

Tensor parse_npy(std::string_view contents) {
  Header header = take_header(contents);
  if (!header.is_column_major) return read_elements(contents, header);
  std::ranges::reverse(header.shape);
  std::vector<int64_t> reversal;
  for (size_t axis = header.shape.size(); axis-- > 0;) reversal.push_back(static_cast<int64_t>(axis));
  return read_elements(contents, header).transposed(reversal);
}

std::string format_npy(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) return format_strings(tensor);
  const auto type = std::ranges::find(type_codes, dtype, &TypeCode::dtype);
  if (type != type_codes.end()) return assemble(type->code, tensor.shape(), tensor.data(), tensor.bytes());
  const DType wider = is_float(dtype) ? DType::F32 : is_signed(dtype) ? DType::I8 : DType::U8;
  return format_npy(runtime::convert_exactly(tensor, wider).value());
}

}  // namespace ferrule::arguments
