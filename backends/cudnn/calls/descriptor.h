#pragma once

#include <cudnn.h>

#include <algorithm>

#include "calls/call.h"

/// cuDNN's C interface, with ownership and errors.
namespace ferrule::cudnn {

/// Refuses, in cuDNN's own words, unless it is a success.
void check(cudnnStatus_t status);
cudnnHandle_t cudnn_handle();
/// The same, set to give its work to this stream.
cudnnHandle_t cudnn_handle_on(void* stream);
cudnnDataType_t cudnn_type_of(Precision precision);

/// Copies share the descriptor. It keeps alive those that it refers to.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  /// `Item` must be what cuDNN means by `type`.
  template <typename Item>
  Descriptor& set(Attribute attribute, cudnnBackendAttributeType_t type, const std::vector<Item>& items) {
    check(cudnnBackendSetAttribute(raw(), attribute, type, std::ssize(items), items.data()));
    return *this;
  }
  template <typename Item>
  Descriptor& set(Attribute attribute, cudnnBackendAttributeType_t type, const Item& item) {
    check(cudnnBackendSetAttribute(raw(), attribute, type, 1, &item));
    return *this;
  }
  Descriptor& set(Attribute attribute, const std::vector<Descriptor>& others);
  Descriptor& set(Attribute attribute, const Descriptor& other) { return set(attribute, std::vector(1, other)); }
  Descriptor& finalize();

  template <typename Item>
  std::vector<Item> get(Attribute attribute, cudnnBackendAttributeType_t type, std::vector<Item> room) const {
    int64_t count = 0;
    check(cudnnBackendGetAttribute(raw(), attribute, type, std::ssize(room), &count, room.data()));
    room.resize(std::min<size_t>(count, room.size()));
    return room;
  }
  /// Those that an attribute lists, of which there are at most `most`.
  std::vector<Descriptor> parts(Attribute attribute, cudnnBackendDescriptorType_t type, int64_t most) const;
  int64_t count_parts(Attribute attribute) const;

  cudnnBackendDescriptor_t raw() const { return state_->raw; }

 private:
  struct State {
    std::vector<Descriptor> needed;
    cudnnBackendDescriptor_t raw = nullptr;
    ~State();
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace ferrule::cudnn
