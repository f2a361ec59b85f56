#include "precision/choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace ferrule::precision {
namespace {

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

void fields(auto& field, Is<LayerChoice> auto& x) {
  field(x.key, x.name, x.op, x.format, x.coding.zero_point, x.coding.scales, x.coding.means);
}

void fields(auto& field, Is<PrecisionChoice> auto& x) {
  field(x.layers, x.tolerance, x.calibration_samples, x.held_aside_samples, x.calibration_error, x.held_aside_error,
        x.speedup);
}

struct Writer {
  std::string bytes;

  void operator()(const auto&... values) { (write(values), ...); }

  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
    } else if constexpr (std::ranges::range<T>) {
      write(value.size());
      for (const auto& item : value) write(item);
    } else {
      fields(*this, value);
    }
  }
};

struct Reader {
  std::string_view bytes;
  bool is_sound = true;

  void operator()(auto&... values) { (read(values), ...); }

  template <typename T>
  void read(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      is_sound &= bytes.size() >= sizeof(T);
      if (!is_sound) return;
      std::memcpy(&value, bytes.data(), sizeof(T));
      bytes.remove_prefix(sizeof(T));
    } else if constexpr (std::ranges::range<T>) {
      size_t size = 0;
      read(size);
      is_sound &= size <= bytes.size();
      value.resize(is_sound ? size : 0);
      for (auto& item : value) read(item);
    } else {
      fields(*this, value);
    }
  }
};

}  // namespace

std::string_view name_of(Format format) {
  return format == Format::Float32 ? "float32" : format == Format::BFloat16 ? "bf16" : "int8";
}

std::string record_of(const PrecisionChoice& choice) {
  Writer writer;
  writer(choice);
  return std::move(writer.bytes);
}

std::optional<PrecisionChoice> choice_from(std::string_view record) {
  Reader reader{record};
  PrecisionChoice choice;
  reader(choice);
  return reader.is_sound && reader.bytes.empty() ? std::optional(std::move(choice)) : std::nullopt;
}

std::vector<std::string> summary_of(const PrecisionChoice& choice) {
  std::vector<std::string> lines;
  for (const LayerChoice& layer : choice.layers)
    lines.push_back(fmt::format("  {:<8} {} \"{}\"", name_of(layer.format), layer.op, layer.name));
  const auto count = [&](std::string_view name) {
    return std::ranges::count(choice.layers, name, [](const LayerChoice& layer) { return name_of(layer.format); });
  };
  lines.push_back(
      fmt::format("layers: {} in int8, {} in bf16, {} in float32", count("int8"), count("bf16"), count("float32")));
  lines.push_back(fmt::format("error: {:.2g} on the samples held aside ({}), {:.2g} on the others ({}); tolerance {}",
                              choice.held_aside_error, choice.held_aside_samples, choice.calibration_error,
                              choice.calibration_samples, choice.tolerance));
  lines.push_back(fmt::format("speed-up over float32: {:.2f}x", choice.speedup));
  return lines;
}

}  // namespace ferrule::precision
