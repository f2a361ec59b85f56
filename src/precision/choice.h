#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "precision/int8/coding.h"

/// What `precision="auto"` decided for a model, as plain data.
namespace ferrule::precision {

/// From the most exact to the least.
enum class Format : uint8_t {
  Float32,
  BFloat16,
  Int8,
  // On x86 without VNNI, smaller weights make a faster kernel: see schedule/cpu/microkernels/short_sums.cpp.
  Int8With6BitWeights,
  Int8With5BitWeights,
};

/// "float32", "bf16" or "int8"
std::string_view name_of(Format format);

struct LayerChoice {
  std::string key;  ///< Finds the layer again in any variant.
  std::string name;
  std::string op;
  Format format = Format::Float32;
  InputCoding coding;  ///< For int8.
};

struct PrecisionChoice {
  std::vector<LayerChoice> layers;
  double tolerance = 0;
  int64_t calibration_samples = 0;
  int64_t held_aside_samples = 0;
  double calibration_error = 0;
  double held_aside_error = 0;
  double speedup = 1;
};

/// The bytes that the disk cache keeps, which only this build on this CPU reads.
std::string record_of(const PrecisionChoice& choice);
std::optional<PrecisionChoice> choice_from(std::string_view record);

/// For a person to read, line by line.
std::vector<std::string> summary_of(const PrecisionChoice& choice);

}  // namespace ferrule::precision
