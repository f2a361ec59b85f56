// Environments, their log, and the one provider and device that they have.

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "ort_api/calls.h"
#include "os/fork.h"
#include "os/log.h"

namespace ferrule::ort_api {
namespace {

constexpr OrtLoggingLevel warning_level = 2;

/// As in ONNX Runtime, the process has one log, which is that of the oldest environment that is alive.
struct Log {
  const OrtEnv* owner = nullptr;
  OrtLoggingLevel level = warning_level;
  OrtLoggingFunction function = nullptr;
  void* state = nullptr;
  std::string id;
};

std::mutex log_mutex;
Log& process_log = *new Log;  // An environment may be a global of the program, and so outlive this library's.

void log_warning(const std::string& message) {
  const Log log = [] {
    const ForkSafeLock lock(log_mutex);
    return process_log;
  }();
  if (log.level > warning_level) return;
  if (log.function != nullptr)
    return log.function(log.state, warning_level, "ferrule", log.id.c_str(), "", message.c_str());
  std::fprintf(stderr, "ferrule: warning: %s\n", message.c_str());
}

const OrtEpDevice cpu_provider;
const OrtHardwareDevice processor;
const OrtKeyValuePairs no_pairs;

}  // namespace

void CreateEnvWithOptions(const OrtEnvCreationOptions* options, OrtEnv** out) {
  auto environment = std::make_unique<OrtEnv>();
  if (options->threading != nullptr) environment->global_threads = *options->threading;
  Log log{environment.get(), options->severity, options->log, options->log_state,
          options->log_id == nullptr ? "" : options->log_id};
  set_warning_handler(log_warning);
  const ForkSafeLock lock(log_mutex);
  if (process_log.owner == nullptr) process_log = std::move(log);
  *out = environment.release();
}

void CreateEnvWithCustomLoggerAndGlobalThreadPools(OrtLoggingFunction log, Nullable<void> state, OrtLoggingLevel level,
                                                   Nullable<const char> id, const OrtThreadingOptions* threading,
                                                   OrtEnv** out) {
  const OrtEnvCreationOptions options{0, level, id.pointer, log, state.pointer, threading};
  CreateEnvWithOptions(&options, out);
}

void CreateEnv(OrtLoggingLevel level, Nullable<const char> id, OrtEnv** out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(nullptr, {}, level, id, nullptr, out);
}

void CreateEnvWithCustomLogger(OrtLoggingFunction log, Nullable<void> state, OrtLoggingLevel level,
                               Nullable<const char> id, OrtEnv** out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(log, state, level, id, nullptr, out);
}

void CreateEnvWithGlobalThreadPools(OrtLoggingLevel level, Nullable<const char> id,
                                    const OrtThreadingOptions* threading, OrtEnv** out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(nullptr, {}, level, id, threading, out);
}

void UpdateEnvWithCustomLogLevel(OrtEnv* /*environment*/, OrtLoggingLevel level) {
  const ForkSafeLock lock(log_mutex);
  process_log.level = level;
}

void CreateThreadingOptions(OrtThreadingOptions** out) { *out = new OrtThreadingOptions; }
void SetGlobalIntraOpNumThreads(OrtThreadingOptions* options, int threads) { options->threads = threads; }
void SetGlobalDenormalAsZero(OrtThreadingOptions* options) { options->flushes_subnormals = true; }

void GetAvailableProviders(char*** names, int* count) {
  static const char* name = sessions::provider_name;
  *names = const_cast<char**>(&name);
  *count = 1;
}

void GetEpDevices(const OrtEnv* /*environment*/, const OrtEpDevice* const** devices, size_t* count) {
  static const OrtEpDevice* const device = &cpu_provider;
  *devices = &device;
  *count = 1;
}

void GetNumHardwareDevices(const OrtEnv* /*environment*/, size_t* count) { *count = 1; }

void GetHardwareDevices(const OrtEnv* /*environment*/, const OrtHardwareDevice** devices, size_t count) {
  if (count < 1) throw input_error("there is no room for the one device");
  devices[0] = &processor;
}

void SessionGetEpDeviceForInputs(const OrtSession* /*session*/, Nullable<const OrtEpDevice*> devices, size_t count) {
  std::ranges::fill(devices.items(count), &cpu_provider);
}

void SessionGetEpDeviceForOutputs(const OrtSession* session, Nullable<const OrtEpDevice*> devices, size_t count) {
  SessionGetEpDeviceForInputs(session, devices, count);
}

const char* EpDevice_EpName(const OrtEpDevice* /*device*/) noexcept { return sessions::provider_name; }
const char* EpDevice_EpVendor(const OrtEpDevice* /*device*/) noexcept { return "Ferrule"; }
const OrtKeyValuePairs* EpDevice_EpMetadata(const OrtEpDevice* /*device*/) noexcept { return &no_pairs; }
const OrtKeyValuePairs* EpDevice_EpOptions(const OrtEpDevice* /*device*/) noexcept { return &no_pairs; }
const OrtHardwareDevice* EpDevice_Device(const OrtEpDevice* /*device*/) noexcept { return &processor; }
const char* HardwareDevice_Vendor(const OrtHardwareDevice* /*device*/) noexcept { return ""; }
const OrtKeyValuePairs* HardwareDevice_Metadata(const OrtHardwareDevice* /*device*/) noexcept { return &no_pairs; }

const OrtMemoryInfo* EpDevice_MemoryInfo(const OrtEpDevice* /*device*/, OrtDeviceMemoryType type) noexcept {
  return type == 0 ? &cpu_memory() : nullptr;
}

}  // namespace ferrule::ort_api

OrtEnv::~OrtEnv() {
  using namespace ferrule::ort_api;
  const ferrule::ForkSafeLock lock(log_mutex);
  if (process_log.owner == this) process_log = {};
}
