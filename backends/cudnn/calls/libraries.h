#pragma once

#include "calls/call.h"

/// The ways to make a call. Each refuses if the library has no kernel for it, and gives one that has had its trial.
namespace ferrule::cudnn {

Call cublas_product(const Layer& layer);
Call cudnn_convolution(const Layer& layer);
Call cudnn_attention(const Layer& layer);

/// Kernels of their own that change the result in place, for what could not be fused. They have had no trial.
Call cudnn_relu(const Layer& layer);
Call cudnn_addition(const Layer& layer, Role term);

}  // namespace ferrule::cudnn
