#pragma once

#include <protozero/pbf_reader.hpp>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace ferrule {

/// The fields of a protobuf message, read in place. A field that is not taken is skipped, and one that is taken as
/// the wrong kind is an error.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (is_pending_) reader_.skip();
    start_ = reader_.data().data();
    is_pending_ = reader_.next();
    return is_pending_;
  }
  uint32_t number() const { return reader_.tag(); }

  int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  double double_real() { return take(Wire::fixed64).get_double(); }
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string text() { return std::string(bytes()); }
  /// The whole field as it is stored, with its number.
  std::string_view encoded() {
    if (std::exchange(is_pending_, false)) reader_.skip();
    return {start_, reader_.data().data()};
  }

  // A repeated number comes packed, or as one field for each element.
  void append_to(std::vector<int64_t>& list) {
    if (!is_packed()) return list.push_back(integer());
    for (const int64_t element : take(Wire::length_delimited).get_packed_int64()) list.push_back(element);
  }
  void append_to(std::vector<float>& list) {
    if (!is_packed()) return list.push_back(real());
    const auto elements = take(Wire::length_delimited).get_packed_float();
    list.insert(list.end(), elements.begin(), elements.end());
  }
  void append_to(std::vector<double>& list) {
    if (!is_packed()) return list.push_back(double_real());
    const auto elements = take(Wire::length_delimited).get_packed_double();
    list.insert(list.end(), elements.begin(), elements.end());
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool is_packed() const { return reader_.has_wire_type(Wire::length_delimited); }
  protozero::pbf_reader& take(Wire expected) {
    if (!reader_.has_wire_type(expected)) throw protozero::unknown_pbf_wire_type_exception();
    is_pending_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  const char* start_ = nullptr;
  bool is_pending_ = false;
};

}  // namespace ferrule
