#include "precision/choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ferrule::precision {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputCoding, zero_point, scales, means)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerChoice, key, name, op, format, coding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PrecisionChoice, layers, tolerance, calibration_samples, held_aside_samples,
                                   calibration_error, held_aside_error, speedup)

std::string_view name_of(Format format) {
  return format == Format::Float32 ? "float32" : format == Format::BFloat16 ? "bf16" : "int8";
}

std::string record_of(const PrecisionChoice& choice) {
  std::string bytes;
  nlohmann::json::to_cbor(choice, bytes);
  return bytes;
}

std::optional<PrecisionChoice> choice_from(std::string_view record) try {
  return nlohmann::json::from_cbor(record).get<PrecisionChoice>();
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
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
