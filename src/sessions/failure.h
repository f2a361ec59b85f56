#pragma once

#include "base/error.h"

namespace ferrule::sessions {

/// ONNX Runtime's error codes, as far as Ferrule gives them.
enum class Code : uint8_t {
  Fail = 1,
  InvalidArgument = 2,
  NoSuchFile = 3,
  RuntimeException = 6,
  InvalidProtobuf = 7,
  NotImplemented = 9,
  InvalidGraph = 10,
  ModelLoadCanceled = 12,
};

/// An error, with the code that ONNX Runtime has for its cause.
struct Failure : Error {
  Failure(Code code, const Error& error) : Error(error), code(code) {}
  /// Where only the error's kind is known.
  explicit Failure(const Error& error) : Failure(code_for(error.kind()), error) {}

  static Code code_for(ErrorKind kind) {
    switch (kind) {
      case ErrorKind::Input: return Code::InvalidArgument;
      case ErrorKind::Model: return Code::InvalidGraph;
      case ErrorKind::Unsupported: return Code::NotImplemented;
      case ErrorKind::Resource: return Code::RuntimeException;
      default: return Code::Fail;
    }
  }

  Code code;
};

}  // namespace ferrule::sessions
