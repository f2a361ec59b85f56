// Which engines a graph has. Under the quirk "real-plans" the real cuDNN answers, which needs only a description of a
// GPU. It then checks every descriptor, and its kernels are chosen and built, though the stand-in runs in their place.
#include <dlfcn.h>

#include "cudnn_descriptor.h"

namespace stand_in {
namespace {

using Real = cudnnBackendDescriptor_t;

constexpr std::string_view h100 = R"({"deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132,
  "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "regsPerBlock": 65536,
  "maxRegistersPerSM": 65536, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "totalGlobalMem": 85029158912, "l2CacheSize": 52428800, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

/// In a namespace of its own, where it finds neither the stand-ins nor the emulator. The engines that it compiles want
/// a driver to be there, and the toolkit's stub will do.
void* load_real_cudnn() {
  Lmid_t space = LM_ID_NEWLM;
  if (void* stub = dlmopen(space, "/usr/local/cuda/lib64/stubs/libcuda.so", RTLD_NOW))
    dlinfo(stub, RTLD_DI_LMID, &space);
  return dlmopen(space, REAL_CUDNN_FOLDER "/libcudnn_graph.so.9", RTLD_NOW);
}

/// The real library's descriptors are never destroyed.
struct Library {
  template <typename Function>
  Function* find(const char* name) const {
    require(handle != nullptr, "the real cuDNN cannot be loaded");
    return reinterpret_cast<Function*>(dlsym(handle, name));
  }
  void check(cudnnStatus_t status) const {
    std::string message(2000, 0);
    if (status != CUDNN_STATUS_SUCCESS) last_error(message.data(), message.size() - 1);
    require(status == CUDNN_STATUS_SUCCESS, ("the real cuDNN says " + std::to_string(status) + ": " + message).c_str());
  }
  Real create(cudnnBackendDescriptorType_t type) const {
    Real descriptor = nullptr;
    check(find<decltype(cudnnBackendCreateDescriptor)>("cudnnBackendCreateDescriptor")(type, &descriptor));
    return descriptor;
  }
  void link(Real descriptor, cudnnBackendAttributeName_t name, Real other) const {
    check(set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other));
  }
  Real describe_gpu() const {
    Real gpu = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    check(set(gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, h100.size() + 1, h100.data()));
    check(finalize(gpu));
    return gpu;
  }

  void* handle = load_real_cudnn();
  decltype(cudnnBackendSetAttribute)* set = find<decltype(cudnnBackendSetAttribute)>("cudnnBackendSetAttribute");
  decltype(cudnnBackendGetAttribute)* get = find<decltype(cudnnBackendGetAttribute)>("cudnnBackendGetAttribute");
  decltype(cudnnBackendFinalize)* finalize = find<decltype(cudnnBackendFinalize)>("cudnnBackendFinalize");
  decltype(cudnnGetLastErrorString)* last_error = find<decltype(cudnnGetLastErrorString)>("cudnnGetLastErrorString");
  Real gpu = describe_gpu();
};

const Library& real() {
  static const Library library;
  return library;
}

Real twin_of(const Held& descriptor, std::map<Held, Real>& twins) {
  if (twins.contains(descriptor)) return twins.at(descriptor);
  Real twin = real().create(descriptor->type);
  for (const auto& [name, attribute] : descriptor->attributes) {
    if (attribute.type == CUDNN_TYPE_HANDLE) continue;
    std::vector<Real> parts;
    for (const Held& part : attribute.parts) parts.push_back(twin_of(part, twins));
    const void* items = parts.empty() ? static_cast<const void*>(attribute.bytes.data()) : parts.data();
    real().check(real().set(twin, name, attribute.type, attribute.count, items));
  }
  real().check(real().finalize(twin));
  return twins[descriptor] = twin;
}

Notes notes_of(Real configuration) {
  int64_t count = 0;
  Real engine = real().create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  real().check(
      real().get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine));
  Notes notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  real().check(real().get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes),
                          &count, notes.data()));
  notes.resize(count);
  return notes;
}

std::vector<Engine> real_engines_for(const Held& graph, cudnnBackendHeurMode_t mode) {
  std::map<Held, Real> twins;
  Real heuristic = real().create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  real().link(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, twin_of(graph, twins));
  real().link(heuristic, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, real().gpu);
  real().check(real().set(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode));
  real().check(real().finalize(heuristic));

  int64_t count = 0;
  real().check(real().get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr));
  std::vector<Real> configurations(count);
  for (Real& configuration : configurations) configuration = real().create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  real().check(real().get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, &count,
                          configurations.data()));
  std::vector<Engine> engines;
  for (int64_t i = 0; i < count; ++i) engines.push_back({graph, notes_of(configurations[i]), configurations[i]});
  return engines;
}

}  // namespace

std::vector<Engine> engines_for(const Held& graph, cudnnBackendHeurMode_t mode) {
  if (has_quirk("real-plans")) return real_engines_for(graph, mode);
  const size_t operations = graph->operations().size();
  if (has_quirk("no-engines") || (has_quirk("no-fusion") && operations > 1)) return {};
  return {{graph, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}}, {graph, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}}, {graph, {}}};
}

bool can_plan(const Engine& engine) {
  if (engine.real == nullptr) return true;
  Real plan = real().create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  real().link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.real);
  real().link(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, real().gpu);
  // A kernel that cuDNN compiles gets as far as being loaded into the stub.
  const cudnnStatus_t status = real().finalize(plan);
  return status == CUDNN_STATUS_SUCCESS || status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
}

}  // namespace stand_in
