#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "base/tensor.h"

/// Tensors to and from other libraries by the DLPack protocol, with no copy.
namespace ferrule::python {

namespace nb = nanobind;

/// As `__dlpack_device__` gives it: the kind of device, and which one of them.
using DlpackDevice = std::pair<int32_t, int32_t>;
inline constexpr DlpackDevice dlpack_host = {1, 0};
inline constexpr DlpackDevice dlpack_gpu = {2, 0};

/// Nothing for an object that is in the host's memory, or that does not speak DLPack.
std::optional<DlpackDevice> device_of(nb::handle object);

/// Shares the object's memory, which is ready for work that follows the legacy default stream. Throws an input error
/// unless it is a dense array on Ferrule's GPU.
Tensor from_dlpack(nb::handle object, DlpackDevice device);

/// The same without running Python code, which takes longer than several kernels do. It serves only a library that has
/// DLPack's table of C functions and works on the default stream, and gives nothing for any other object.
std::optional<Tensor> from_dlpack_exchange(nb::handle object);

struct Exchange;

/// The tensors of one library in the host's memory, through its table of C functions. After a run has emptied the
/// caches, going through Python and NumPy takes several times as long.
class HostTensors {
 public:
  /// Throws an unsupported error if the type has no such table.
  explicit HostTensors(nb::handle type);

  /// A view that does not keep the object alive, or nothing if it is not dense.
  std::optional<Tensor> view_of(nb::handle object) const;
  /// The library's own tensor, which takes the memory over if it has an owner. So nothing else may use that memory,
  /// as nothing uses a run's outputs.
  nb::object adopt(const Tensor& tensor) const;

 private:
  const Exchange* exchange_;
};

struct CapsuleOptions {
  bool is_versioned = false;  ///< Of the kind from DLPack 1.0 on.
  bool is_copy = false;       ///< The consumer is the memory's only owner.
};

/// A capsule that shares the memory of a tensor on the GPU.
nb::object to_dlpack(const Tensor& tensor, CapsuleOptions options);

}  // namespace ferrule::python
