#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace ferrule::emulator {

/// CUresult.
enum class Result : int32_t {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  NotPermitted = 800,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureIsolation = 905,
  CaptureImplicit = 906,
  CaptureWrongThread = 908,
  Unknown = 999,
};

/// What is thrown inside the emulator. The driver call that it reaches returns the code.
struct Failure {
  Result code;
  std::string message;
};

template <typename... Args>
Failure failure(Result code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

inline void require(bool condition, Result code, const char* otherwise) {
  if (!condition) throw Failure{code, otherwise};
}

/// What an argument points to.
template <typename Value>
Value& pointee(Value* argument) {
  require(argument != nullptr, Result::InvalidValue, "a pointer is null");
  return *argument;
}

}  // namespace ferrule::emulator
