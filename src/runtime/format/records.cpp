#include "runtime/format/records.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "runtime/format/header.h"

namespace ferrule::runtime::frl {
namespace {

template <typename T>
concept Number = std::integral<T> || std::same_as<T, DType>;

InlineTensor inlined(const Tensor& tensor) {
  InlineTensor record{tensor.dtype(), tensor.shape()};
  if (tensor.dtype() == DType::String) {
    for (int64_t i = 0; i < tensor.size(); ++i) record.strings.push_back(tensor.string_at(i));
  } else {
    record.data.assign(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  }
  return record;
}

Tensor tensor_of(InlineTensor record) {
  const bool is_text = record.dtype == DType::String;
  // Counted down from what is there, so that no product of sizes can overflow.
  size_t left = is_text ? record.strings.size() : record.data.size() / bytes_of(record.dtype);
  const bool is_empty = left == 0 && std::ranges::count(record.shape, 0) > 0;
  for (const int64_t size : record.shape) {
    if (size < 0) throw damaged("a tensor has a negative size");
    left = size > 0 && left % size == 0 ? left / size : 0;
  }
  if (record.dtype == DType::Handle || (left != 1 && !is_empty)) throw damaged("a tensor does not match its shape");
  if (is_text) return Tensor::of_strings(std::move(record.shape), std::move(record.strings));
  return Tensor(record.dtype, std::move(record.shape), record.data.data(), nullptr).copy();
}

/// Every field is written, even one that has its default value.
class Encoder {
 public:
  template <typename Record>
  static std::string encode(const Record& record) {
    Encoder encoder;
    fields(encoder, record);
    return std::move(encoder.bytes_);
  }

  template <typename T>
  void operator()(uint32_t number, const T& value) {
    put(number, value);
  }
  template <typename T>
  void operator()(uint32_t number, const std::vector<T>& items) {
    for (const T& item : items) put(number, item);
  }
  template <typename T>
  void operator()(uint32_t number, const std::optional<T>& value) {
    if (value) put(number, *value);
  }
  template <typename Kind>
  void choice(uint32_t number, const auto& variant) {
    if (const Kind* value = std::get_if<Kind>(&variant)) put(number, *value);
  }

 private:
  template <typename T>
  void put(uint32_t number, const T& value) {
    if constexpr (Number<T>) {
      protozero::pbf_writer(bytes_).add_int64(number, static_cast<int64_t>(value));
    } else if constexpr (std::same_as<T, std::string>) {
      if (value.size() > INT32_MAX)
        throw resource_error("the model's code and description are past the limit of 2 GiB");
      protozero::pbf_writer(bytes_).add_bytes(number, value);
    } else if constexpr (std::same_as<T, Tensor>) {
      put(number, inlined(value));
    } else {
      put(number, encode(value));
    }
  }

  std::string bytes_;
};

/// Offers the field that the reader is at to each member of a record, and the one with its number takes it.
class Decoder {
 public:
  template <typename Record>
  static Record decode(std::string_view bytes) {
    Record record{};
    Decoder decoder(bytes);
    while (decoder.next()) {
      fields(decoder, record);
      if (!decoder.is_taken_) decoder.pass_over();
    }
    return record;
  }

  template <typename T>
  void operator()(uint32_t number, T& value) {
    if (is_at(number)) value = take<T>();
  }
  template <typename T>
  void operator()(uint32_t number, std::vector<T>& items) {
    if (is_at(number)) items.push_back(take<T>());
  }
  template <typename T>
  void operator()(uint32_t number, std::optional<T>& value) {
    if (is_at(number)) value = take<T>();
  }
  template <typename Kind>
  void choice(uint32_t number, auto& variant) {
    if (is_at(number)) variant = take<Kind>();
  }

 private:
  explicit Decoder(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    is_taken_ = false;
    return reader_.next();
  }
  bool is_at(uint32_t number) const { return !is_taken_ && reader_.tag() == number; }

  void pass_over() {
    if (reader_.tag() < first_optional_field) throw TooNew(fmt::format("it has an unknown field, {}", reader_.tag()));
    reader_.skip();
  }

  void start_taking(protozero::pbf_wire_type expected) {
    if (reader_.wire_type() != expected) throw damaged("a field of the description has the wrong type");
    is_taken_ = true;
  }
  int64_t take_number() {
    start_taking(protozero::pbf_wire_type::varint);
    return reader_.get_int64();
  }
  std::string_view take_bytes() {
    start_taking(protozero::pbf_wire_type::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }
  DType take_dtype() {
    const auto code = static_cast<uint64_t>(take_number());
    if (code > static_cast<uint64_t>(DType::Handle)) throw TooNew(fmt::format("it has the element type {}", code));
    return static_cast<DType>(code);
  }

  template <typename T>
  T take() {
    if constexpr (std::same_as<T, DType>) {
      return take_dtype();
    } else if constexpr (std::integral<T>) {
      return static_cast<T>(take_number());
    } else if constexpr (std::same_as<T, std::string>) {
      return std::string(take_bytes());
    } else if constexpr (std::same_as<T, Tensor>) {
      return tensor_of(take<InlineTensor>());
    } else {
      return decode<T>(take_bytes());
    }
  }

  protozero::pbf_reader reader_;
  bool is_taken_ = false;
};

template <typename Record>
Record decode(std::string_view bytes) try {
  return Decoder::decode<Record>(bytes);
} catch (const protozero::exception&) {
  throw damaged("the description is malformed");
}

}  // namespace

std::string encode(const Contents& contents) { return Encoder::encode(contents); }
std::string encode(const Build& build) { return Encoder::encode(build); }

Contents decode_contents(std::string_view bytes) { return decode<Contents>(bytes); }
Build decode_build(std::string_view bytes) { return decode<Build>(bytes); }

}  // namespace ferrule::runtime::frl
