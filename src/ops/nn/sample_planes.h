#pragma once

#include <array>

#include "graph/builder.h"

namespace ferrule::ops {

/// A linear GridSample of float32 images that reads each channel's plane where it lies. It takes `x`
/// [batch, channels, height * width] and `grid` [batch, points, 2], and gives [batch, channels, points].
struct SamplePlanes {
  static constexpr std::string_view name = "sample_planes";
  Dim height;
  Dim width;
  bool pads_with_zeros = true;  ///< Or else with the border.
  bool align_corners = false;
  static constexpr auto fields = std::tuple{
      field("height", &SamplePlanes::height), field("width", &SamplePlanes::width),
      field("pads_with_zeros", &SamplePlanes::pads_with_zeros), field("align_corners", &SamplePlanes::align_corners)};

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& grid) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& grid) const;

  /// A pixel that a point reads, which always lies in the plane.
  struct Tap {
    loop::Expr pixel;
    loop::Expr weight;
  };
  using Taps = std::array<Tap, 4>;

  Taps taps_at(const Operand& grid, const loop::Expr& image, const loop::Expr& point) const;
  /// A pixel with a weight of 0 counts as 0, even if it is NaN or infinite.
  static loop::Expr weighted(const loop::Expr& value, const loop::Expr& weight) {
    return loop::select(weight == 0, 0, value * weight);
  }
};

Value sample_planes(const SamplePlanes& settings, Value x, Value grid);

}  // namespace ferrule::ops
