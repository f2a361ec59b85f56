#include <algorithm>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cwctype>
#include <unordered_set>

#include "ffi/registry.h"
#include "os/fork.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

using Strings = std::vector<std::string>;

constexpr std::string_view white_space = " \t\n\v\f\r";

void check_same_shape(const Tensor& a, const Tensor& b) {
  if (expect(a, DType::String).shape() != expect(b, DType::String).shape()) throw input_error("the shapes differ");
}

Tensor equal(const Tensor& a, const Tensor& b) {
  check_same_shape(a, b);
  Tensor result = Tensor::allocate(DType::Bool, a.shape());
  for (int64_t i = 0; i < a.size(); ++i) result.mutable_data<bool>()[i] = a.string_at(i) == b.string_at(i);
  return result;
}

Tensor join(const Tensor& a, const Tensor& b) {
  check_same_shape(a, b);
  int64_t characters = 0;
  for (int64_t i = 0; i < a.size(); ++i) characters += std::ssize(a.string_at(i)) + std::ssize(b.string_at(i));
  claim_memory(characters + a.size() * bytes_for_each_string);
  Strings joined(a.size());
  Progress progress;
  for (int64_t i = 0; i < a.size(); ++i, progress.add()) joined[i] = a.string_at(i) + b.string_at(i);
  return Tensor::of_strings(a.shape(), std::move(joined));
}

/// As Python's str.split, where an empty delimiter stands for runs of white space and a negative limit for none.
Strings split_one(std::string_view text, std::string_view delimiter, int64_t max_splits) {
  Strings parts;
  while (true) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
      if (text.empty()) return parts;
    }
    size_t end = delimiter.empty() ? text.find_first_of(white_space) : text.find(delimiter);
    if (std::ssize(parts) == max_splits) end = std::string_view::npos;
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + delimiter.size());
  }
}

/// The parts along a new last axis, padded with empty strings, and how many each string has.
std::vector<Tensor> split_strings(const Tensor& x, const Tensor& delimiter, int64_t max_splits) {
  std::vector<Strings> rows;
  std::vector<int64_t> counts;
  for (const std::string_view text : strings_of(x)) {
    check_for_stop();
    claim_memory(std::ssize(text));
    counts.push_back(std::ssize(rows.emplace_back(split_one(text, only_string(delimiter), max_splits))));
  }
  const int64_t width = counts.empty() ? 0 : std::ranges::max(counts);
  return {padded_rows(x.shape(), std::move(rows), width, ""), Tensor::of_integers(counts).reshaped(x.shape())};
}

enum class Case : uint8_t { Unchanged, Lower, Upper };

locale_t unicode_locale() {
  const ForkDelay delay;
  static const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return locale;
}

/// By Unicode's simple mappings, whatever locale the process has.
std::string in_case(std::string_view text, Case wanted) {
  if (wanted == Case::Unchanged) return std::string(text);
  const locale_t unicode = unicode_locale();
  if (unicode == nullptr) throw resource_error("changing the case of text needs the locale C.UTF-8");
  std::wstring characters = decode_utf8(text);
  for (wchar_t& c : characters) {
    c = static_cast<wchar_t>(wanted == Case::Lower ? towlower_l(c, unicode) : towupper_l(c, unicode));
  }
  return encode_utf8(characters);
}

/// Drops the stop words and changes the case of the rest. If nothing is left, the result is one empty string.
Tensor normalise(const Tensor& x, const Tensor& stop_words, int64_t is_case_sensitive, uint8_t wanted_case) {
  const Case compared = is_case_sensitive != 0 || stop_words.size() == 0 ? Case::Unchanged : Case::Lower;
  std::unordered_set<std::string> stops;
  for (const std::string_view word : strings_of(stop_words)) stops.insert(in_case(word, compared));
  Strings kept;
  for (const std::string_view word : strings_of(x)) {
    check_for_stop();
    claim_memory(std::ssize(word) + bytes_for_each_string);
    if (!stops.contains(in_case(word, compared))) kept.push_back(in_case(word, static_cast<Case>(wanted_case)));
  }
  if (kept.empty()) kept.emplace_back();
  const int64_t count = std::ssize(kept);
  return Tensor::of_strings({count}, std::move(kept));
}

/// The shortest text that reads back as the same number.
std::string text_of(Scalar number) {
  if (is_unsigned(number.dtype())) return std::to_string(number.bits());
  if (!is_float(number.dtype())) return std::to_string(number.integer());
  const double real = number.real();
  if (!std::isfinite(real)) return std::isnan(real) ? "NaN" : real > 0 ? "INF" : "-INF";
  return number.dtype() == DType::F64 ? fmt::format("{}", real) : fmt::format("{}", static_cast<float>(real));
}

/// With six decimals, as C's "%f".
std::string fixed_text_of(Scalar number) { return fmt::format("{:f}", number.real()); }

template <std::string (*text_for)(Scalar)>
Tensor format(const Tensor& numbers) {
  claim_memory(numbers.size(), bytes_for_each_string);
  Strings texts(numbers.size());
  Progress progress;
  for (int64_t i = 0; i < numbers.size(); ++i, progress.add()) texts[i] = text_for(numbers.at(i));
  return Tensor::of_strings(numbers.shape(), std::move(texts));
}

template <typename Number>
bool read_whole(std::string_view text, Number& number) {
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, number);
  return error == std::errc() && end == last;
}

/// Integers are tried first, since a double does not hold them all.
Scalar number_in(const std::string& text, DType dtype) {
  if (int64_t integer = 0; is_integer(dtype) && read_whole(text, integer))
    return Scalar::from_bits(DType::I64, integer);
  if (uint64_t large = 0; is_integer(dtype) && read_whole(text, large)) return Scalar::from_bits(DType::U64, large);
  static const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", nullptr);
  char* end = nullptr;
  const double real = strtod_l(text.c_str(), &end, plain);
  if (end == text.c_str() || text.find_first_not_of(white_space, end - text.c_str()) != std::string::npos) {
    throw input_error("\"{}\" is not a number", text);
  }
  return Scalar::of_real(DType::F64, real);
}

/// To numbers of the same type as `like`.
Tensor parse(const Tensor& texts, const Tensor& like) {
  if (like.dtype() == DType::String) throw input_error("text can be parsed only to numbers");
  Tensor numbers = Tensor::allocate(like.dtype(), expect(texts, DType::String).shape());
  Progress progress;
  for (int64_t i = 0; i < texts.size(); ++i, progress.add())
    numbers.set(i, number_in(texts.string_at(i), like.dtype()));
  return numbers;
}

}  // namespace

void add_string_functions(ffi::Registry& registry) {
  registry.add("library.string.equal", equal);
  registry.add("library.string.join", join);
  registry.add("library.string.split", split_strings);
  registry.add("library.string.normalise", normalise);
  registry.add("library.string.format", format<text_of>);
  registry.add("library.string.format_fixed", format<fixed_text_of>);
  registry.add("library.string.parse", parse);
}

}  // namespace ferrule::runtime
