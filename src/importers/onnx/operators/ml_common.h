#pragma once

#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/post_transform.h"

/// The steps that the converters of ai.onnx.ml share.
namespace ferrule::onnx {

inline constexpr const char* ml_domain = "ai.onnx.ml";

// Attributes that are lists, as vectors. One that is missing is empty.
Tensor float_attribute(const NodeContext& node, std::string_view name);
Tensor string_attribute(const NodeContext& node, std::string_view name);
/// Whichever of the two attributes has entries.
Tensor strings_or_integers(const NodeContext& node, std::string_view strings, std::string_view integers);
/// A list of floats as a constant matrix with this many rows.
Value matrix_attribute(const NodeContext& node, std::string_view name, int64_t rows);

/// The elements of a vector at these positions.
Tensor picked(const Tensor& vector, std::span<const int64_t> positions);

/// A vector or matrix of numbers as a matrix of this type, in which a vector is one row.
Value feature_rows(Value x, DType dtype = DType::F32);
/// The same in float32, with as many columns as `weights` has.
Value feature_rows(Value x, Value weights);

/// For each row, the first column with the highest score. A NaN wins only in the first column, as in ONNX Runtime.
Value best_columns(Value scores);

/// As `post_transform`, except that ONNX Runtime applies only the probit to a single column.
Value transformed_scores(const NodeContext& node, Value scores);
/// The two columns that ONNX Runtime makes of the one score of a binary classifier, which is for the second class.
Value with_complement(const NodeContext& node, Value score);

}  // namespace ferrule::onnx
