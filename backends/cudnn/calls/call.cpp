#include "calls/call.h"

#include <mutex>

#include "calls/libraries.h"
#include "calls/trial.h"
#include "host.h"

namespace ferrule::cudnn {
namespace {

/// One handle of each library serves the process, and neither it nor a plan may be used by two threads at once.
std::mutex libraries_mutex;

Call fused(const Layer& layer) {
  if (layer.ceiling < INFINITY) refuse("a ceiling is not fused");
  if (std::holds_alternative<Product>(layer.operation)) return cublas_product(layer);
  return std::holds_alternative<Convolution>(layer.operation) ? cudnn_convolution(layer) : cudnn_attention(layer);
}

Call followed_by(Call first, Call second) {
  const size_t bytes = first.workspace_bytes;
  return {[first = std::move(first), second = std::move(second)](const Launch& launch) {
            first.launch(launch);
            second.launch(launch);
          },
          bytes};
}

bool has_separable_epilogue(const Layer& layer) {
  return !std::holds_alternative<Attention>(layer.operation) && (layer.relu || layer.has(Residual) || layer.has(Bias));
}

/// Gives the last part of the epilogue a kernel of its own, until the library takes the rest.
Call most_fused(const Layer& layer) {
  try {
    return fused(layer);
  } catch (const api::Error& error) {
    if (error.status() != FERRULE_UNSUPPORTED_ERROR || !has_separable_epilogue(layer)) throw;
  }
  const Role term = layer.has(Residual) ? Residual : Bias;
  Layer rest = layer;
  rest.relu = false;
  rest.ceiling = INFINITY;
  if (!layer.relu) rest.elements[term] = 0;
  Call call = followed_by(most_fused(rest), layer.relu ? cudnn_relu(layer) : cudnn_addition(layer, term));
  if (try_out(call, layer) == Trial::LostNan) refuse("cuDNN's ReLU turns NaN into a number");
  return call;
}

/// A plan may hold code on the GPU, and its last user may go on any thread.
void destroy(const Call* call) {
  const auto release = [call] { delete call; };
  FerruleValue ignored = {};
  // If the GPU cannot be reached, as after a fork, nothing on it can be freed.
  api::guarded(&ignored, [&] { ask("cuda.call", release); });
  ferrule_release(ignored);
}

}  // namespace

std::shared_ptr<const Call> call_for(const Layer& layer) {
  static Shared<Layer, const Call> known;
  const std::scoped_lock lock(libraries_mutex);
  return known.get(layer, [&] { return std::shared_ptr<const Call>(new Call(most_fused(layer)), destroy); });
}

void start(const Call& call, const Launch& launch) {
  const std::scoped_lock lock(libraries_mutex);
  call.launch(launch);
}

}  // namespace ferrule::cudnn
