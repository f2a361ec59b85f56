#pragma once

#include "sessions/session.h"

// The types of ONNX Runtime's C API, under the names that it has for them. The layout of most is private to whichever
// library serves it.

struct OrtCompileApi;
struct OrtEpApi;
struct OrtInteropApi;
struct OrtModelEditorApi;
struct OrtSyncStream;
struct OrtValue;

using OrtAllocatorType = int;
using OrtDeviceMemoryType = int;
using OrtErrorCode = int;
using OrtLoggingLevel = int;
using OrtMemType = int;
using OrtMemoryInfoDeviceType = int;
using ONNXTensorElementDataType = int;
// NOLINTNEXTLINE(performance-enum-size): callers pass an int.
enum class ONNXType : int { Unknown = 0, Tensor = 1, Sequence = 2, Map = 3, Optional = 6 };

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

using OrtLoggingFunction = void (*)(void* state, OrtLoggingLevel severity, const char* category, const char* log_id,
                                    const char* code_location, const char* message);
using RunAsyncCallbackFn = void (*)(void* state, OrtValue** outputs, size_t count, OrtStatus* status);

struct OrtKeyValuePairs {
  std::map<std::string, std::string> pairs;
  /// What `GetKeyValuePairs` points at. Whoever changes `pairs` calls `index`.
  std::vector<const char*> keys;
  std::vector<const char*> values;

  void index();
};

struct OrtThreadingOptions {
  int threads = 0;
  bool flushes_subnormals = false;
};

struct OrtEnv {
  OrtThreadingOptions global_threads;

  ~OrtEnv();
};

/// Callers fill this in, so it has ONNX Runtime's layout.
struct OrtEnvCreationOptions {
  uint32_t version;
  OrtLoggingLevel severity;
  const char* log_id;
  OrtLoggingFunction log;
  void* log_state;
  const OrtThreadingOptions* threading;
  const OrtKeyValuePairs* entries;
};

struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator = 0;
  int id = 0;
  OrtMemType memory = 0;

  bool operator==(const OrtMemoryInfo&) const = default;
};

/// Callers make their own and call through it, so it has ONNX Runtime's layout, as of version 18.
struct OrtAllocator {
  uint32_t version;
  void* (*allocate)(OrtAllocator* self, size_t bytes);
  void (*free)(OrtAllocator* self, void* memory);
  const OrtMemoryInfo* (*info)(const OrtAllocator* self);
  void* (*reserve)(OrtAllocator* self, size_t bytes);
};

struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};
struct OrtEpDevice {};
struct OrtHardwareDevice {};

struct OrtSessionOptions : ferrule::sessions::SessionOptions {
  bool uses_global_threads = false;
  std::shared_ptr<ferrule::runtime::CancelToken> load_token = std::make_shared<ferrule::runtime::CancelToken>();
};

struct OrtRunOptions {
  ferrule::runtime::CancelToken terminate;
  int severity = -1;
  int verbosity = 0;
  std::string tag;
  std::map<std::string, std::string> entries;
};

struct OrtSession {
  std::shared_ptr<const ferrule::sessions::Session> session;
};

struct OrtModelMetadata {
  ferrule::onnx::Declaration declared;
  std::map<std::string, std::string> custom;
};

/// What a value is, apart from its sizes.
struct OrtValueKind {
  ferrule::DType dtype = ferrule::DType::F32;
  bool is_sequence = false;
  std::optional<ferrule::DType> key_dtype;

  static OrtValueKind of(const ferrule::runtime::Port& port) { return {port.dtype, port.is_sequence, port.key_dtype}; }
  bool operator==(const OrtValueKind&) const = default;
};

struct OrtValue {
  ferrule::ffi::Any value;  ///< As runtime/port.h describes. An optional that is empty is none.
  OrtValueKind kind;
};

struct OrtIoBinding {
  std::shared_ptr<const ferrule::sessions::Session> session;
  std::vector<ferrule::ffi::Any> inputs;
  /// In the order of their binding, with the caller's memory where it gave some.
  std::vector<ferrule::sessions::Fetch> outputs;
  /// The same after the last run. `RunWithBinding` takes the binding as const.
  mutable std::vector<ferrule::sessions::Fetch> results;
};

struct OrtTensorTypeAndShapeInfo {
  ONNXTensorElementDataType element = 0;
  bool has_shape = false;
  std::vector<int64_t> sizes;      ///< -1 for one that varies.
  std::vector<std::string> names;  ///< There may be fewer than sizes.
};

struct OrtTypeInfo;

struct OrtSequenceTypeInfo {
  std::shared_ptr<const OrtTypeInfo> element;
};

struct OrtOptionalTypeInfo {
  std::shared_ptr<const OrtTypeInfo> contained;
};

struct OrtMapTypeInfo {
  ONNXTensorElementDataType key = 0;
  std::shared_ptr<const OrtTypeInfo> value;
};

/// Only the member for its `type` means anything.
struct OrtTypeInfo {
  ONNXType type = ONNXType::Unknown;
  OrtTensorTypeAndShapeInfo tensor;
  OrtSequenceTypeInfo sequence;
  OrtMapTypeInfo map;
  OrtOptionalTypeInfo optional;
};
