// The parts of an epilogue on their own, by cuDNN's older functions: only those promise to keep NaN.
#include "calls/descriptor.h"
#include "calls/libraries.h"

namespace ferrule::cudnn {
namespace {

constexpr float one = 1;
constexpr float zero = 0;

std::shared_ptr<cudnnTensorStruct> matrix(const Layer& layer, int64_t rows, int64_t columns) {
  cudnnTensorDescriptor_t created = nullptr;
  check(cudnnCreateTensorDescriptor(&created));
  const std::shared_ptr<cudnnTensorStruct> owner(created, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensor4dDescriptor(created, CUDNN_TENSOR_NCHW, cudnn_type_of(layer.precision), static_cast<int>(rows),
                                   static_cast<int>(columns), 1, 1));
  return owner;
}

}  // namespace

Call cudnn_relu(const Layer& layer) {
  cudnnActivationDescriptor_t created = nullptr;
  check(cudnnCreateActivationDescriptor(&created));
  const std::shared_ptr<cudnnActivationStruct> function(created, cudnnDestroyActivationDescriptor);
  const bool is_clipped = layer.ceiling < INFINITY;
  check(cudnnSetActivationDescriptor(created, is_clipped ? CUDNN_ACTIVATION_CLIPPED_RELU : CUDNN_ACTIVATION_RELU,
                                     CUDNN_PROPAGATE_NAN, is_clipped ? layer.ceiling : 0));
  return {[function, result = matrix(layer, 1, layer.elements[Result])](const Launch& launch) {
    void* y = launch.tensors[Result];
    check(cudnnActivationForward(cudnn_handle_on(launch.stream), function.get(), &one, result.get(), y, &zero,
                                 result.get(), y));
  }};
}

Call cudnn_addition(const Layer& layer, Role term) {
  const int64_t columns = layer.elements[term];
  const auto row = matrix(layer, 1, columns);
  const auto result = matrix(layer, layer.elements[Result] / columns, columns);
  return {[=](const Launch& launch) {
    check(cudnnAddTensor(cudnn_handle_on(launch.stream), &one, row.get(), launch.tensors[term], &one, result.get(),
                         launch.tensors[Result]));
  }};
}

}  // namespace ferrule::cudnn
