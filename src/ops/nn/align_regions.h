#pragma once

#include "base/function_ref.h"
#include "graph/builder.h"
#include "loop/builder.h"

namespace ferrule::ops {

/// RoiAlign on channels-last images. It takes `x` [batch, height, width, channels], `boxes` [regions, 4] in pixels and
/// the `image` of each box, and gives [regions, rows, columns, channels]. A region costs only those of its own samples
/// that lie in the image. The fields are those of RoiAlign.
struct AlignRegions {
  static constexpr std::string_view name = "align_regions";
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t samples = 0;
  bool half_pixel = true;
  loop::Operation combine = loop::Operation::Add;
  static constexpr auto fields =
      std::tuple{field("rows", &AlignRegions::rows), field("columns", &AlignRegions::columns),
                 field("samples", &AlignRegions::samples), field("half_pixel", &AlignRegions::half_pixel),
                 field("combine", &AlignRegions::combine)};

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& boxes, const TensorType& image) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& boxes,
            const Operand& image) const;

  /// The samples of one bin along one axis. Sample i lies at origin + (i + 0.5) * length / count.
  struct Samples {
    loop::Expr origin, length, count;
    loop::Expr share;       ///< The weight of each.
    loop::Expr begin, end;  ///< At least one, and all that lie in the image.
    Dim pixels;
  };
  /// A pixel that a sample reads. With a weight of 0 it counts as 0, even if it is NaN or infinite.
  struct Tap {
    Index pixel;  ///< Image, row and column.
    loop::Expr weight;
  };

  /// `axis` is 0 for the rows and 1 for the columns.
  Samples samples_of(loop::Builder& code, const Operand& x, const Operand& boxes, const loop::Expr& region, int axis,
                     const loop::Expr& bin) const;
  /// Gives `body` the four taps of each sample of a bin.
  static void for_each_sample(loop::Builder& code, const Operand& x, const loop::Expr& image, const Samples& down,
                              const Samples& across, FunctionRef<void(std::span<const Tap>)> body);
};

Value align_regions(const AlignRegions& settings, Value x, Value boxes, Value image);

}  // namespace ferrule::ops
