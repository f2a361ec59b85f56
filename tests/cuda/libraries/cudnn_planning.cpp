// Which engines a graph has. Under the quirk "real-plans" the real cuDNN answers, which needs only a description of a
// GPU. It then checks every descriptor, and its kernels are chosen and built, though the stand-in runs in their place.
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "cudnn_descriptor.h"
#include "real_cudnn.h"

namespace stand_in {
namespace {

using Name = cudnnBackendAttributeName_t;
using Real = cudnnBackendDescriptor_t;
using enum RealCall::Function;

constexpr std::string_view h100 = R"({"deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132,
  "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "regsPerBlock": 65536,
  "maxRegistersPerSM": 65536, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "totalGlobalMem": 85029158912, "l2CacheSize": 52428800, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000,
  "memoryBusWidth": 5120})";

/// Starts the program, with none of this process's environment, and returns a socket to it.
int start_real_cudnn() {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0, "there is no socket to be had");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  std::string program = REAL_CUDNN_PROGRAM;
  const std::array<char*, 2> arguments = {program.data(), nullptr};
  const int error = posix_spawn(nullptr, program.c_str(), &actions, nullptr, arguments.data(), &arguments.back());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  require(error == 0, "the real cuDNN cannot be started");
  return ends[0];
}

RealCall attempt(RealCall call) {
  static const int socket = start_real_cudnn();
  require(send(socket, &call, sizeof call, MSG_NOSIGNAL) > 0 && recv(socket, &call, sizeof call, 0) > 0,
          "the real cuDNN has ended");
  return call;
}

RealCall make(const RealCall& call) {
  const RealCall made = attempt(call);
  if (made.status == CUDNN_STATUS_SUCCESS) return made;
  throw std::invalid_argument("the real cuDNN says " + std::to_string(made.status) + ": " + made.items.data());
}

template <typename Item>
RealCall with_items(RealCall call, std::span<const Item> items) {
  require(items.size_bytes() <= call.items.size(), "an attribute is too long to be sent");
  std::ranges::copy(std::as_bytes(items), reinterpret_cast<std::byte*>(call.items.data()));
  return call;
}

Real create(cudnnBackendDescriptorType_t type) {
  return make({.function = Create, .descriptor_type = type}).descriptor;
}
void finalize(Real descriptor) { make({Finalize, descriptor}); }

template <typename Item>
void set(Real descriptor, Name name, cudnnBackendAttributeType_t type, int64_t count, std::span<const Item> items) {
  make(with_items({.function = Set, .descriptor = descriptor, .name = name, .type = type, .count = count}, items));
}

void link(Real descriptor, Name name, const std::vector<Real>& others) {
  set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(others), std::span(others));
}

/// Fills in `items`, and leaves as many as there are.
template <typename Item>
std::vector<Item> get(Real descriptor, Name name, cudnnBackendAttributeType_t type, std::vector<Item> items) {
  const RealCall call{
      .function = Get, .descriptor = descriptor, .name = name, .type = type, .count = std::ssize(items)};
  const RealCall made = make(with_items<Item>(call, items));
  items.resize(made.count);
  std::copy_n(made.items.data(), std::min(call.count, made.count) * sizeof(Item),
              reinterpret_cast<char*>(items.data()));
  return items;
}

Real described_gpu() {
  static const Real gpu = [] {
    Real described = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    set<char>(described, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, h100.size() + 1, h100);
    finalize(described);
    return described;
  }();
  return gpu;
}

Real twin_of(const Held& descriptor, std::map<Held, Real>& twins) {
  if (twins.contains(descriptor)) return twins.at(descriptor);
  Real twin = create(descriptor->type);
  for (const auto& [name, attribute] : descriptor->attributes) {
    std::vector<Real> parts;
    for (const Held& part : attribute.parts) parts.push_back(twin_of(part, twins));
    if (!parts.empty()) {
      link(twin, name, parts);
    } else if (attribute.type != CUDNN_TYPE_HANDLE) {
      set<char>(twin, name, attribute.type, attribute.count, attribute.bytes);
    }
  }
  finalize(twin);
  return twins[descriptor] = twin;
}

Notes notes_of(Real configuration) {
  const std::vector<Real> engine = get<Real>(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                             {create(CUDNN_BACKEND_ENGINE_DESCRIPTOR)});
  return get(engine.at(0), CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
             Notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
}

std::vector<Engine> real_engines_for(const Held& graph, cudnnBackendHeurMode_t mode) {
  std::map<Held, Real> twins;
  Real heuristic = create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  link(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {twin_of(graph, twins)});
  link(heuristic, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, {described_gpu()});
  set<cudnnBackendHeurMode_t>(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, std::array{mode});
  finalize(heuristic);

  std::vector<Real> room = get<Real>(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, {});
  for (Real& configuration : room) configuration = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  std::vector<Engine> engines;
  for (Real configuration : get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room)) {
    engines.push_back({graph, notes_of(configuration), configuration});
  }
  return engines;
}

}  // namespace

std::vector<Engine> engines_for(const Held& graph, cudnnBackendHeurMode_t mode) {
  if (has_quirk("real-plans")) return real_engines_for(graph, mode);
  const size_t operations = graph->operations().size();
  if (has_quirk("no-engines") || (has_quirk("no-fusion") && operations > 1)) return {};
  if (has_quirk("winograd-first")) return {{graph, {CUDNN_NUMERICAL_NOTE_WINOGRAD}}, {graph, {}}};
  return {{graph, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}}, {graph, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}}, {graph, {}}};
}

bool can_plan(const Engine& engine) {
  if (engine.real == nullptr) return true;
  Real plan = create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {engine.real});
  link(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, {described_gpu()});
  // A kernel that cuDNN compiles gets as far as being loaded into the stub.
  const cudnnStatus_t status = attempt({Finalize, plan}).status;
  return status == CUDNN_STATUS_SUCCESS || status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
}

}  // namespace stand_in
