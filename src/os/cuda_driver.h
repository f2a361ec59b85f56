#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/error.h"

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUmod_st;
struct CUstream_st;

/// The part of NVIDIA's driver interface that Ferrule uses. It is declared here so that a build needs no CUDA, and
/// tests/python/runtime/test_cuda_declarations.py compares it with cuda.h.
namespace ferrule::cuda {

using Result = int;
using Address = uint64_t;
using Context = CUctx_st*;
using Event = CUevent_st*;
using Kernel = CUfunc_st*;
using Graph = CUgraph_st*;
using GraphExec = CUgraphExec_st*;
using Module = CUmod_st*;
using Stream = CUstream_st*;

inline constexpr Result success = 0;                 // CUDA_SUCCESS
inline constexpr Result out_of_memory = 2;           // CUDA_ERROR_OUT_OF_MEMORY
inline constexpr Result not_initialized = 3;         // CUDA_ERROR_NOT_INITIALIZED
inline constexpr Result stub_library = 34;           // CUDA_ERROR_STUB_LIBRARY
inline constexpr Result device_unavailable = 46;     // CUDA_ERROR_DEVICE_UNAVAILABLE
inline constexpr Result no_device = 100;             // CUDA_ERROR_NO_DEVICE
inline constexpr Result no_ptx_compiler = 221;       // CUDA_ERROR_JIT_COMPILER_NOT_FOUND
inline constexpr Result unsupported_ptx = 222;       // CUDA_ERROR_UNSUPPORTED_PTX_VERSION
inline constexpr Result launch_lacks_room = 701;     // CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
inline constexpr int capability_major = 75;          // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
inline constexpr int capability_minor = 76;          // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
inline constexpr int jit_error_log = 5;              // CU_JIT_ERROR_LOG_BUFFER
inline constexpr int jit_error_log_bytes = 6;        // CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
inline constexpr int relaxed_capture = 2;            // CU_STREAM_CAPTURE_MODE_RELAXED
inline constexpr unsigned non_blocking_stream = 1;   // CU_STREAM_NON_BLOCKING
inline constexpr unsigned event_without_timing = 2;  // CU_EVENT_DISABLE_TIMING
inline constexpr int overlapping_launch = 6;         // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION

/// CUlaunchAttribute, with a value that is an int.
struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

/// CUlaunchConfig.
struct LaunchConfig {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  Stream stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// CU_STREAM_LEGACY, the default stream of CUDA's runtime and of PyTorch.
inline Stream legacy_stream() { return reinterpret_cast<Stream>(1); }

/// What the failure of the driver's function `name` means to a user.
Error error_of(Result result, const char* name);

/// A function of libcuda.so.1.
template <typename... Parameters>
class Call {
 public:
  Call(void* (*find)(const char*), const char* name)
      : function_(reinterpret_cast<Result (*)(Parameters...)>(find(name))), name_(name) {}

  Result attempt(Parameters... arguments) const noexcept { return function_(arguments...); }
  /// Throws if it fails.
  void operator()(Parameters... arguments) const {
    if (const Result result = attempt(arguments...)) throw error_of(result, name_);
  }

 private:
  Result (*function_)(Parameters...);
  const char* name_;
};

struct Driver {
  void* (*find)(const char* name);

  Call<int*> get_version{find, "cuDriverGetVersion"};
  Call<Result, const char**> get_error_name{find, "cuGetErrorName"};
  Call<unsigned> init{find, "cuInit"};
  Call<int*, int> get_device{find, "cuDeviceGet"};
  Call<int*, int, int> get_attribute{find, "cuDeviceGetAttribute"};
  Call<char*, int, int> get_name{find, "cuDeviceGetName"};

  Call<Context*, int> retain_primary_context{find, "cuDevicePrimaryCtxRetain"};
  Call<Context> push_context{find, "cuCtxPushCurrent_v2"};
  Call<Context*> pop_context{find, "cuCtxPopCurrent_v2"};
  Call<> synchronize_context{find, "cuCtxSynchronize"};

  Call<size_t*, size_t*> get_memory_info{find, "cuMemGetInfo_v2"};
  Call<Address*, size_t> allocate{find, "cuMemAlloc_v2"};
  Call<Address> free{find, "cuMemFree_v2"};
  Call<void**, size_t> allocate_pinned{find, "cuMemAllocHost_v2"};
  Call<void*> free_pinned{find, "cuMemFreeHost"};
  Call<Address, const void*, size_t, Stream> copy_to_device{find, "cuMemcpyHtoDAsync_v2"};
  Call<void*, Address, size_t, Stream> copy_to_host{find, "cuMemcpyDtoHAsync_v2"};
  Call<Address, Address, size_t, Stream> copy_on_device{find, "cuMemcpyDtoDAsync_v2"};

  Call<Module*, const void*, unsigned, int*, void**> load_module{find, "cuModuleLoadDataEx"};
  Call<Kernel*, Module, const char*> get_kernel{find, "cuModuleGetFunction"};
  Call<Module> unload_module{find, "cuModuleUnload"};
  Call<const LaunchConfig*, Kernel, void**, void**> launch{find, "cuLaunchKernelEx"};

  Call<Stream*, unsigned> create_stream{find, "cuStreamCreate"};
  Call<Stream> synchronize_stream{find, "cuStreamSynchronize"};
  Call<Stream, Event, unsigned> wait_for_event{find, "cuStreamWaitEvent"};
  Call<Stream> destroy_stream{find, "cuStreamDestroy_v2"};
  Call<Event*, unsigned> create_event{find, "cuEventCreate"};
  Call<Event, Stream> record_event{find, "cuEventRecord"};
  Call<Event> destroy_event{find, "cuEventDestroy_v2"};

  Call<Stream, int> begin_capture{find, "cuStreamBeginCapture_v2"};
  Call<Stream, Graph*> end_capture{find, "cuStreamEndCapture"};
  Call<GraphExec*, Graph, unsigned long long> instantiate_graph{find, "cuGraphInstantiateWithFlags"};
  Call<Graph> destroy_graph{find, "cuGraphDestroy"};
  Call<GraphExec, Stream> launch_graph{find, "cuGraphLaunch"};
  Call<GraphExec> destroy_graph_exec{find, "cuGraphExecDestroy"};
};

/// The first call loads and starts the driver. Throws an unsupported error that says why if it cannot be used.
const Driver& driver();
/// Whether this process is a child of one that had started the driver.
bool has_forked();

}  // namespace ferrule::cuda
