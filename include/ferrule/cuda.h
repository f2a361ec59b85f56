/* Tensors in the memory of the process's GPU, which is the first that CUDA shows. This header needs no CUDA.
 *
 * ferrule_model_run_values takes them for a model with a GPU target. It waits for the work that was given to the legacy
 * default stream before the call. If any input is such a tensor, so is every output that is a tensor of numbers, and
 * it is complete when the call returns.
 *
 * These packed functions (see ferrule_get_function) are there once any model or plugin has been loaded:
 *
 *   cuda.upload(tensor), cuda.download(tensor)
 *     The same elements in a tensor on the GPU, or on the host.
 *   cuda.compute_capability()
 *     That of the GPU: 90 for sm_90.
 *   cuda.call(function, arguments...)
 *     Calls the function with the GPU's primary context current, as it already is during a run.
 *   cuda.enqueue(function, workspace_bytes, arguments...)
 *     For a backend's engine, while a run is calling it. The arguments are integers and tensors on the GPU. Later in
 *     the run, on the same thread, Ferrule calls function(stream, workspace, arguments...), all as integers: a
 *     CUstream, and the addresses of the workspace and of each tensor. The function must only give work to that
 *     stream, which may be capturing. It is held for as long as the graph, and is not called again when that is
 *     replayed, so it must keep alive what its work uses, and give the same work for the same arguments. */
#ifndef FERRULE_CUDA_H
#define FERRULE_CUDA_H

#include <ferrule/c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As ferrule_make_tensor and ferrule_view_tensor, but `data` is an address on the GPU. Each of the two views returns 0
 * for the other's tensors. */
FERRULE_API FerruleStatus ferrule_make_device_tensor(const FerruleTensor* tensor, void* state, FerruleDeleter deleter,
                                                     FerruleValue* result);
FERRULE_API int ferrule_view_device_tensor(FerruleValue value, FerruleTensor* tensor);

#ifdef __cplusplus
}
#endif

#endif
