#include "dlpack.h"

#include <fmt/format.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "base/error.h"

namespace ferrule::python {
namespace {

// nanobind has DLPack's DLTensor, but its own import cannot name a stream or say why it refuses an array.
using Array = nb::dlpack::dltensor;
using Code = nb::dlpack::dtype_code;

/// DLManagedTensor.
struct Legacy {
  static constexpr const char* name = "dltensor";
  static constexpr const char* used_name = "used_dltensor";

  Array array;
  void* context = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

/// DLManagedTensorVersioned.
struct Versioned {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr const char* used_name = "used_dltensor_versioned";
  static constexpr uint64_t copied_flag = 2;

  uint32_t major = 1;
  uint32_t minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  Array array;
};

}  // namespace

/// DLPackExchangeAPI, which a type may have from DLPack 1.3 on. Each function returns 0, or sets a Python error.
struct Exchange {
  static constexpr const char* attribute = "__dlpack_c_exchange_api__";
  static constexpr const char* name = "dlpack_exchange_api";

  uint32_t major;
  uint32_t minor;
  const void* older;
  const void* allocate;
  int (*share)(PyObject* object, Versioned** managed);
  int (*adopt)(Versioned* managed, PyObject** object);
  int (*view)(PyObject* object, Array* array);
  int (*current_stream)(int32_t device_kind, int32_t device, void** stream);
};

namespace {

constexpr int32_t pinned_host_kind = 3;
/// The driver moves such memory to whichever side uses it.
constexpr int32_t managed_kind = 13;
constexpr int legacy_default_stream = 1;

/// Nothing for the types narrower than a byte, which DLPack packs.
std::optional<nb::dlpack::dtype> dlpack_type(DType dtype) {
  const auto with = [&](Code code) {
    return nb::dlpack::dtype{static_cast<uint8_t>(code), static_cast<uint8_t>(8 * bytes_of(dtype)), 1};
  };
  switch (dtype) {
    case DType::Bool: return with(Code::Bool);
    case DType::BF16: return with(Code::Bfloat);
    case DType::F8E4M3FN: return with(Code::Float8_E4M3FN);
    case DType::F8E4M3FNUZ: return with(Code::Float8_E4M3FNUZ);
    case DType::F8E5M2: return with(Code::Float8_E5M2);
    case DType::F8E5M2FNUZ: return with(Code::Float8_E5M2FNUZ);
    case DType::F8E8M0: return with(Code::Float8_E8M0FNU);
    default:
      if (bits_of(dtype) < 8) return std::nullopt;
      return with(is_float(dtype) ? Code::Float : is_signed(dtype) ? Code::Int : Code::UInt);
  }
}

DType dtype_of(nb::dlpack::dtype type) {
  for (int number = 0; number < static_cast<int>(DType::String); ++number) {
    if (dlpack_type(static_cast<DType>(number)) == type) return static_cast<DType>(number);
  }
  throw input_error("its element type is not supported: DLPack's code {}, with {} bits and {} lanes", type.code,
                    type.bits, type.lanes);
}

void require_our_gpu(DlpackDevice device) {
  if (device.first != dlpack_gpu.first && device.first != managed_kind) {
    throw input_error("it is on a device that is not a CUDA GPU: DLPack's kind {}", device.first)
        .with_help("copy it to the host");
  }
  if (device.second == dlpack_gpu.second) return;
  throw input_error("it is on GPU {}, and Ferrule uses GPU 0", device.second)
      .with_help("move it there, or choose the GPU with CUDA_VISIBLE_DEVICES");
}

bool is_dense(const Array& array) {
  const std::span<const int64_t> shape(array.shape, array.ndim);
  if (array.strides == nullptr || std::ranges::count(shape, 0) > 0) return true;
  int64_t dense_stride = 1;
  for (int axis = array.ndim - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && array.strides[axis] != dense_stride) return false;
    dense_stride *= shape[axis];
  }
  return true;
}

/// As if it were dense.
Tensor tensor_at(const Array& array, std::shared_ptr<const void> owner, Side side) {
  if (array.ndim < 0 || array.ndim > static_cast<int32_t>(max_rank)) {
    throw input_error("its rank is {}, and the limit is {}", array.ndim, max_rank);
  }
  Tensor tensor(dtype_of(array.dtype), {array.shape, array.shape + array.ndim},
                static_cast<const std::byte*>(array.data) + array.byte_offset, std::move(owner), side);
  if (tensor.size() > 0 && array.data == nullptr) throw input_error("it has no memory");
  return tensor;
}

Tensor tensor_of(const Array& array, std::shared_ptr<const void> owner) {
  require_our_gpu({array.device.device_type, array.device.device_id});
  Tensor tensor = tensor_at(array, std::move(owner), Side::Device);
  if (is_dense(array)) return tensor;
  throw input_error("it is on a GPU and not contiguous: the shape is [{}] and the strides are [{}]",
                    fmt::join(tensor.shape(), ", "), fmt::join(array.strides, array.strides + array.ndim, ", "))
      .with_help("make a contiguous copy, as `.contiguous()` does in PyTorch");
}

template <typename Managed>
std::shared_ptr<Managed> owning(Managed* managed) {
  return {managed, [](Managed* used) {
            if (used->deleter != nullptr) used->deleter(used);
          }};
}

/// Null if the capsule is of another kind. Renaming it passes the duty to call the deleter to the pointer.
template <typename Managed>
std::shared_ptr<Managed> consume(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Managed::name) == 0) return nullptr;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::name));
  PyCapsule_SetName(capsule.ptr(), Managed::used_name);
  return owning(managed);
}

/// Null unless the type itself has it, since a subclass may keep its elements elsewhere.
const Exchange* exchange_of(nb::handle type) {
  const nb::object capsule = type.attr("__dict__").attr("get")(Exchange::attribute);
  if (PyCapsule_IsValid(capsule.ptr(), Exchange::name) == 0) return nullptr;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), Exchange::name));
  return exchange->major == 1 ? exchange : nullptr;
}

bool has_succeeded(int status) {
  if (status != 0) PyErr_Clear();
  return status == 0;
}

nb::object ask_for_capsule(nb::handle object) try {
  using namespace nb::literals;
  try {
    return object.attr("__dlpack__")("stream"_a = legacy_default_stream, "max_version"_a = nb::make_tuple(1, 1));
  } catch (const nb::python_error& failure) {
    if (!failure.matches(PyExc_TypeError)) throw;
  }
  return object.attr("__dlpack__")("stream"_a = legacy_default_stream);
} catch (const nb::python_error& failure) {
  if (!failure.matches(PyExc_Exception)) throw;
  throw input_error("it does not share its memory: {}", nb::str(failure.value()).c_str());
}

/// Its deleter frees it.
template <typename Managed>
Managed* export_of(const Tensor& tensor, const Managed& header) {
  const std::optional<nb::dlpack::dtype> type = dlpack_type(tensor.dtype());
  if (!type) throw nb::buffer_error(fmt::format("DLPack cannot hold {}", long_name_of(tensor.dtype())).c_str());
  const DlpackDevice device = tensor.side() == Side::Device ? dlpack_gpu : dlpack_host;
  struct Export {
    Tensor tensor;
    std::vector<int64_t> strides;
    Managed managed;
  };
  // PyTorch gives an empty tensor the strides that it would have with each 0 as 1.
  std::vector<int64_t> sizes = tensor.shape();
  std::ranges::replace(sizes, 0, 1);
  auto* made = new Export{tensor, strides_of(sizes), header};
  made->managed.context = made;
  made->managed.deleter = [](Managed* managed) { delete static_cast<Export*>(managed->context); };
  made->managed.array = {.data = tensor.size() > 0 ? tensor.mutable_data() : nullptr,
                         .device = {device.first, device.second},
                         .ndim = static_cast<int32_t>(tensor.shape().size()),
                         .dtype = *type,
                         .shape = const_cast<int64_t*>(made->tensor.shape().data()),
                         .strides = made->strides.data()};
  return &made->managed;
}

template <typename Managed>
nb::object capsule_of(const Tensor& tensor, const Managed& header) {
  Managed* managed = export_of(tensor, header);
  PyObject* capsule = PyCapsule_New(managed, Managed::name, [](PyObject* dying) { consume<Managed>(dying); });
  if (capsule != nullptr) return nb::steal(capsule);
  managed->deleter(managed);
  throw nb::python_error();
}

}  // namespace

std::optional<DlpackDevice> device_of(nb::handle object) try {
  if (!nb::hasattr(object, "__dlpack_device__")) return std::nullopt;
  DlpackDevice device;
  if (!nb::try_cast(object.attr("__dlpack_device__")(), device)) return std::nullopt;
  if (device.first == dlpack_host.first || device.first == pinned_host_kind) return std::nullopt;
  return device;
} catch (const nb::python_error& failure) {
  if (!failure.matches(PyExc_Exception)) throw;
  return std::nullopt;
}

Tensor from_dlpack(nb::handle object, DlpackDevice device) {
  require_our_gpu(device);
  const nb::object capsule = ask_for_capsule(object);
  if (const auto legacy = consume<Legacy>(capsule)) return tensor_of(legacy->array, legacy);
  const auto versioned = consume<Versioned>(capsule);
  if (!versioned) throw input_error("its __dlpack__ gave {}, not an unused capsule", nb::repr(capsule).c_str());
  if (versioned->major != 1) throw input_error("it speaks version {} of DLPack, not 1", versioned->major);
  return tensor_of(versioned->array, versioned);
}

std::optional<Tensor> from_dlpack_exchange(nb::handle object) {
  const Exchange* exchange = exchange_of(object.type());
  // PyTorch refuses to lose a gradient only in `__dlpack__`.
  if (exchange == nullptr || nb::getattr(object, "requires_grad", nb::none()).is(Py_True)) return std::nullopt;
  Versioned* managed = nullptr;
  if (!has_succeeded(exchange->share(object.ptr(), &managed))) return std::nullopt;
  const auto owner = owning(managed);
  if (owner->major != 1) return std::nullopt;
  const auto [kind, device] = owner->array.device;
  void* stream = nullptr;
  if (DlpackDevice(kind, device) != dlpack_gpu || !has_succeeded(exchange->current_stream(kind, device, &stream)) ||
      stream != nullptr) {
    return std::nullopt;
  }
  return tensor_of(owner->array, owner);
}

HostTensors::HostTensors(nb::handle type) : exchange_(exchange_of(type)) {
  if (exchange_ == nullptr || exchange_->view == nullptr) {
    throw unsupported_error("{} lacks DLPack's table of C functions", nb::type_name(type).c_str());
  }
}

std::optional<Tensor> HostTensors::view_of(nb::handle object) const {
  Array array;
  if (exchange_->view(object.ptr(), &array) != 0) throw nb::python_error();
  if (array.device.device_type != dlpack_host.first && array.device.device_type != pinned_host_kind) {
    throw input_error("a tensor is not in the host's memory");
  }
  Tensor tensor = tensor_at(array, nullptr, Side::Host);
  return is_dense(array) ? std::optional(std::move(tensor)) : std::nullopt;
}

nb::object HostTensors::adopt(const Tensor& tensor) const {
  PyObject* object = nullptr;
  if (exchange_->adopt(export_of(tensor.owner() ? tensor : tensor.copy(), Versioned{}), &object) != 0) {
    throw nb::python_error();
  }
  return nb::steal(object);
}

nb::object to_dlpack(const Tensor& tensor, CapsuleOptions options) {
  if (!options.is_versioned) return capsule_of(tensor, Legacy{});
  return capsule_of(tensor, Versioned{.flags = options.is_copy ? Versioned::copied_flag : 0});
}

}  // namespace ferrule::python
