// The driver's functions for starting, for the device and for its context.

#include <unistd.h>

#include <cstdio>

#include "gpu.h"

namespace ferrule::emulator {
namespace {

constexpr Handle primary_context = 0xc0;

void check_device(int device) { require(device == 0, Result::InvalidDevice, "there is only device 0"); }

const char* name_of(Result code) {
  switch (code) {
    case Result::Success: return "CUDA_SUCCESS";
    case Result::InvalidValue: return "CUDA_ERROR_INVALID_VALUE";
    case Result::OutOfMemory: return "CUDA_ERROR_OUT_OF_MEMORY";
    case Result::NotInitialized: return "CUDA_ERROR_NOT_INITIALIZED";
    case Result::NoDevice: return "CUDA_ERROR_NO_DEVICE";
    case Result::InvalidDevice: return "CUDA_ERROR_INVALID_DEVICE";
    case Result::InvalidContext: return "CUDA_ERROR_INVALID_CONTEXT";
    case Result::NoBinaryForGpu: return "CUDA_ERROR_NO_BINARY_FOR_GPU";
    case Result::InvalidPtx: return "CUDA_ERROR_INVALID_PTX";
    case Result::InvalidHandle: return "CUDA_ERROR_INVALID_HANDLE";
    case Result::IllegalState: return "CUDA_ERROR_ILLEGAL_STATE";
    case Result::NotFound: return "CUDA_ERROR_NOT_FOUND";
    case Result::IllegalAddress: return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case Result::MisalignedAddress: return "CUDA_ERROR_MISALIGNED_ADDRESS";
    case Result::LaunchFailed: return "CUDA_ERROR_LAUNCH_FAILED";
    case Result::NotPermitted: return "CUDA_ERROR_NOT_PERMITTED";
    case Result::NotSupported: return "CUDA_ERROR_NOT_SUPPORTED";
    case Result::CaptureUnsupported: return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    case Result::CaptureInvalidated: return "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";
    case Result::CaptureIsolation: return "CUDA_ERROR_STREAM_CAPTURE_ISOLATION";
    case Result::CaptureImplicit: return "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT";
    case Result::CaptureWrongThread: return "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD";
    case Result::Unknown: return "CUDA_ERROR_UNKNOWN";
  }
  return nullptr;
}

}  // namespace

extern "C" {

Result cuGetErrorName(Result code, const char** name) {
  *name = name_of(code);
  return *name == nullptr ? Result::InvalidValue : Result::Success;
}

Result cuDriverGetVersion(int* version) {
  return serve(__func__, Needs::Nothing, [&](Gpu& gpu) { pointee(version) = gpu.settings["version"]; });
}

Result cuInit(unsigned flags) {
  return serve(__func__, Needs::Nothing, [&](Gpu& gpu) {
    require(flags == 0, Result::InvalidValue, "the flags must be 0");
    require(gpu.process == 0 || gpu.process == getpid(), Result::NotInitialized, "CUDA does not survive fork");
    require(gpu.settings["devices"] > 0, Result::NoDevice, "there is no device");
    gpu.process = getpid();
  });
}

Result cuDeviceGet(int* device, int ordinal) {
  return serve(__func__, Needs::Init, [&](Gpu&) {
    check_device(ordinal);
    pointee(device) = 0;
  });
}

Result cuDeviceGetName(char* name, int room, int device) {
  return serve(__func__, Needs::Init, [&](Gpu&) {
    check_device(device);
    std::snprintf(&pointee(name), room, "Emulated GPU");
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr int capability_major = 75;
  constexpr int capability_minor = 76;
  return serve(__func__, Needs::Init, [&](Gpu& gpu) {
    check_device(device);
    require(attribute == capability_major || attribute == capability_minor, Result::NotSupported,
            "the emulator lacks that attribute");
    const int64_t capability = gpu.settings["capability"];
    pointee(value) = attribute == capability_major ? capability / 10 : capability % 10;
  });
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return serve(__func__, Needs::Init, [&](Gpu& gpu) {
    check_device(device);
    pointee(context) = primary_context;
    ++gpu.context_users;
  });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return serve(__func__, Needs::Init, [&](Gpu& gpu) {
    require(context == primary_context && gpu.context_users > 0, Result::InvalidContext, "there is no such context");
    ++context_depth();
  });
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return serve(__func__, Needs::Init, [&](Gpu&) {
    require(context_depth() > 0, Result::InvalidContext, "no context is current");
    --context_depth();
    if (context != nullptr) *context = primary_context;
  });
}

Result cuCtxGetCurrent(Handle* context) {
  return serve(__func__, Needs::Init, [&](Gpu&) { pointee(context) = context_depth() > 0 ? primary_context : 0; });
}

Result cuCtxSynchronize() {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    for (const std::shared_ptr<Stream>& stream : gpu.all_streams) {
      if (stream->capture) stream->capture->spoil(Result::CaptureUnsupported, "a stream of the context is capturing");
    }
    gpu.wait_for_all();
  });
}

}  // extern "C"
}  // namespace ferrule::emulator
