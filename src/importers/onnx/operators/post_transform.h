#pragma once

#include "importers/onnx/node_context.h"

namespace ferrule::onnx {

/// What the models of ai.onnx.ml do to their scores last. The order is that of TreeEnsemble's integer attribute.
enum class PostTransform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

/// From the text attribute "post_transform".
PostTransform post_transform_of(const NodeContext& node);

/// Transforms each row of a float matrix as ONNX Runtime does. That has rules of its own for a single column, which
/// differ between operators and are left to the caller.
Value post_transform(PostTransform transform, Value scores);

}  // namespace ferrule::onnx
