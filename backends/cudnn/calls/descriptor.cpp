#include "calls/descriptor.h"

#include "host.h"

namespace ferrule::cudnn {

std::string cudnn_version() {
  const size_t number = cudnnGetVersion();
  return std::to_string(number / 10000) + "." + std::to_string(number / 100 % 100) + "." + std::to_string(number % 100);
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail = {};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  refuse(std::string("cuDNN gave ") + cudnnGetErrorString(status) + (detail[0] != 0 ? ": " : "") + detail.data());
}

cudnnHandle_t cudnn_handle() {
  static cudnnHandle_t shared = nullptr;
  if (shared != nullptr) return shared;
  cudnnHandle_t created = nullptr;
  check(cudnnCreate(&created));
  return shared = created;
}

cudnnHandle_t cudnn_handle_on(void* stream) {
  check(cudnnSetStream(cudnn_handle(), static_cast<cudaStream_t>(stream)));
  return cudnn_handle();
}

cudnnDataType_t cudnn_type_of(Precision precision) {
  if (!is_half(precision)) return CUDNN_DATA_FLOAT;
  return precision == Precision::Float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) { check(cudnnBackendCreateDescriptor(type, &state_->raw)); }

Descriptor::State::~State() {
  if (raw != nullptr) cudnnBackendDestroyDescriptor(raw);
}

Descriptor& Descriptor::set(Attribute attribute, const std::vector<Descriptor>& others) {
  std::vector<cudnnBackendDescriptor_t> raws;
  for (const Descriptor& other : others) raws.push_back(state_->needed.emplace_back(other).raw());
  return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws);
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(raw()));
  return *this;
}

std::vector<Descriptor> Descriptor::parts(Attribute attribute, cudnnBackendDescriptorType_t type, int64_t most) const {
  // cuDNN fills in descriptors that the caller has made.
  std::vector<Descriptor> all;
  std::vector<cudnnBackendDescriptor_t> raws;
  while (std::ssize(all) < most) {
    raws.push_back(all.emplace_back(type).raw());
    all.back().state_->needed.push_back(*this);
  }
  if (most > 0) all.erase(all.begin() + std::ssize(get(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws)), all.end());
  return all;
}

int64_t Descriptor::count_parts(Attribute attribute) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(raw(), attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr));
  return count;
}

}  // namespace ferrule::cudnn
