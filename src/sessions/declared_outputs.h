#pragma once

#include "runtime/model.h"
#include "sessions/session_options.h"

namespace ferrule::sessions {

/// The model's outputs as ONNX Runtime describes them. Each size is the first that there is of: the declared number,
/// an override, the number that the compiler has proved, the declared name, and the name of an input's size that it
/// equals.
std::vector<runtime::Port> outputs_as_declared(const runtime::Model& model, const onnx::Declaration& declared,
                                               const SessionOptions& options);

}  // namespace ferrule::sessions
