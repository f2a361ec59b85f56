#pragma once

#include <bit>
#include <concepts>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>

namespace ferrule {
class MappedFile;
class Tensor;
}  // namespace ferrule

namespace ferrule::cache {

/// A 128-bit hash of a series of values. Each goes in with its length, so no two series read alike.
class Digest {
 public:
  Digest();
  ~Digest();

  template <typename... Values>
  Digest& add(const Values&... values) {
    (add_one(values), ...);
    return *this;
  }
  /// The same as adding its text, but the file is not left in memory.
  Digest& add_file(const MappedFile& file);

  /// 32 hexadecimal digits.
  std::string text() const;

 private:
  struct State;

  void add_number(int64_t number);
  void add_text(std::string_view text);

  template <typename Value>
  void add_one(const Value& value) {
    if constexpr (std::integral<Value> || std::is_enum_v<Value>) {
      add_number(static_cast<int64_t>(value));
    } else if constexpr (std::floating_point<Value>) {
      add_number(std::bit_cast<int64_t>(double{value}));
    } else if constexpr (std::convertible_to<Value, std::string_view>) {
      add_text(value);
    } else if constexpr (std::ranges::sized_range<Value>) {
      add_number(std::ssize(value));
      for (const auto& item : value) add_one(item);
    } else if constexpr (requires { value.has_value(); }) {
      add_one(value.has_value());
      if (value) add_one(*value);
    } else if constexpr (requires { value.first; }) {
      add(value.first, value.second);
    } else {
      add_to(*this, value);  // Whoever adds another type declares this for it.
    }
  }

  std::unique_ptr<State> state_;
};

void add_to(Digest& digest, const Tensor& tensor);

}  // namespace ferrule::cache
