#pragma once

#include <functional>
#include <memory>
#include <string>

#include "layer.h"

/// This folder is all that talks to the libraries. Everything in it needs the GPU's context to be current.
namespace ferrule::cudnn {

/// What every tensor is aligned to: a caller's inputs promise no more.
inline constexpr int tensor_alignment = 16;

struct Launch {
  ByRole<void*> tensors = {};
  void* workspace = nullptr;
  void* stream = nullptr;
};

struct Call {
  /// It only gives work to the stream, which may be capturing.
  std::function<void(const Launch&)> launch;
  size_t workspace_bytes = 0;
};

std::string cudnn_version();

/// The call with the most fusion that has passed its trial. Equal layers share it. Refuses if there is none.
std::shared_ptr<const Call> call_for(const Layer& layer);
void start(const Call& call, const Launch& launch);

}  // namespace ferrule::cudnn
