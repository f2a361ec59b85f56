#pragma once

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <list>
#include <stdexcept>
#include <string>

extern "C" void* emulator_locate(uint64_t address, int64_t bytes);

/// What the two stand-ins share. They do what the documentation says, slowly, and fail where it makes no promise.
namespace stand_in {

inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

/// Whether FERRULE_EMULATED_QUIRKS has this word. backend_check.py lists them.
inline bool has_quirk(const char* word) {
  const char* quirks = std::getenv("FERRULE_EMULATED_QUIRKS");
  return quirks != nullptr && std::string(quirks).find(word) != std::string::npos;
}

inline void require_context() {
  CUcontext context = nullptr;
  require(cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr, "no context is current");
}

inline void require_aligned(const void* address, size_t bytes) {
  require(address != nullptr && std::bit_cast<uintptr_t>(address) % bytes == 0, "an address is null or not aligned");
}

/// A real library may load code or allocate when a kernel first runs, which a capture does not allow.
inline void require_warm(bool& is_warm, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuStreamIsCapturing(stream, &status);
  require(is_warm || status == CU_STREAM_CAPTURE_STATUS_NONE, "a kernel's first use is under capture");
  is_warm = true;
}

/// Runs `work` in stream order. Each run adds the line `name` to the file that FERRULE_EMULATED_LOG names.
inline void launch(CUstream stream, const std::string& name, const std::function<void()>& work) {
  // Nothing says when the last graph that holds a kernel has gone.
  static auto& kernels = *new std::list<std::function<void()>>;
  require_context();
  auto& kernel = kernels.emplace_back([=] {
    if (const char* path = std::getenv("FERRULE_EMULATED_LOG")) {
      if (std::FILE* log = std::fopen(path, "a")) {
        std::fprintf(log, "%s\n", name.c_str());
        std::fclose(log);
      }
    }
    try {
      work();
    } catch (const std::out_of_range&) {  // The emulator has recorded the stray access.
    }
  });
  const auto run = [](void* state) { (*static_cast<std::function<void()>*>(state))(); };
  require(cuLaunchHostFunc(stream, run, &kernel) == CUDA_SUCCESS, "the launch failed");
}

enum class Type : uint8_t { Float, Half, BFloat };

/// Memory of the device, within a kernel.
class Array {
 public:
  Array(const void* address, int64_t count, Type type)
      : data_(emulator_locate(std::bit_cast<uint64_t>(address), count * (type == Type::Float ? 4 : 2))), type_(type) {
    if (data_ == nullptr) throw std::out_of_range("stray access");
  }

  float operator[](int64_t i) const {
    if (type_ == Type::Half) return static_cast<__half*>(data_)[i];
    return type_ == Type::BFloat ? float(static_cast<__nv_bfloat16*>(data_)[i]) : static_cast<float*>(data_)[i];
  }
  void set(int64_t i, float value) const {
    if (type_ == Type::Half) static_cast<__half*>(data_)[i] = value;
    if (type_ == Type::BFloat) static_cast<__nv_bfloat16*>(data_)[i] = value;
    if (type_ == Type::Float) static_cast<float*>(data_)[i] = value;
  }

 private:
  void* data_;
  Type type_;
};

/// Every kernel asks for this much and writes over it, which shows if a tensor lies there too.
inline constexpr int64_t workspace_bytes = 1000;

inline void use_workspace(const void* address) {
  const Array workspace(address, workspace_bytes / 4, Type::Float);
  for (int64_t i = 0; i < workspace_bytes / 4; ++i) workspace.set(i, NAN);
}

inline float as_tf32(float x) { return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & ~uint32_t{0x1FFF}); }
inline float fused_relu(float x) { return x > 0 || (std::isnan(x) && !has_quirk("loses-nan")) ? x : 0; }

}  // namespace stand_in
