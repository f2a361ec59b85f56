#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "device_array.h"
#include "gil.h"

namespace ferrule::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// A new reference, since NumPy's functions take one over.
PyArray_Descr* descriptor_of(DType dtype) {
  return reinterpret_cast<PyArray_Descr*>(numpy_dtype(dtype).inc_ref().ptr());
}

/// NumPy would hand over whatever lies under the mask.
void refuse_masked_elements(nb::handle object) {
  if (!PyArray_Check(object.ptr()) || PyArray_CheckExact(object.ptr())) return;
  if (!nb::cast<bool>(nb::module_::import_("numpy.ma").attr("is_masked")(object))) return;
  throw input_error("it has masked elements, and a model knows no masks").with_help("fill them in with .filled(value)");
}

nb::object dense_array(nb::handle object) {
  refuse_masked_elements(object);
  constexpr int layout = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
  if (PyArray_Check(object.ptr()) && PyArray_ISCARRAY_RO(as_array(object))) return nb::borrow(object);
  PyObject* array = PyArray_CheckFromAny(object.ptr(), nullptr, 0, 0, layout, nullptr);
  if (array != nullptr) return nb::steal(array);
  nb::python_error failure;
  if (!failure.matches(PyExc_ValueError) && !failure.matches(PyExc_TypeError)) throw std::move(failure);
  throw input_error("it is not an array: {}", nb::str(failure.value()).c_str());
}

DType dtype_of(nb::handle array) {
  switch (PyArray_TYPE(as_array(array))) {
    case NPY_FLOAT: return DType::F32;  // The usual types skip the look-up by name.
    case NPY_INT64: return DType::I64;
    case NPY_INT32: return DType::I32;
    case NPY_UINT8: return DType::U8;
    case NPY_BOOL: return DType::Bool;
    default: break;
  }
  if (std::string_view("OUST").find(PyArray_DESCR(as_array(array))->kind) != std::string_view::npos)
    return DType::String;
  const nb::str name(array.attr("dtype").attr("name"));
  if (const std::optional<DType> dtype = dtype_named(name.c_str())) return *dtype;
  throw input_error("the element type {} is not supported", name.c_str());
}

/// NumPy makes an array of objects out of numbers when one is an integer of more than 64 bits.
bool holds_long_integers(nb::handle array) {
  if (PyArray_TYPE(as_array(array)) != NPY_OBJECT || PyArray_SIZE(as_array(array)) == 0) return false;
  for (const nb::handle item : nb::object(array.attr("flat"))) {
    if (!PyLong_Check(item.ptr()) && !PyFloat_Check(item.ptr())) return false;
  }
  return true;
}

nb::object long_integers_as_floats(nb::handle array, std::optional<DType> wanted) {
  if (!wanted || !is_float(*wanted)) throw input_error("it holds an integer that does not fit in 64 bits");
  try {
    return array.attr("astype")(numpy_dtype(DType::F64));
  } catch (const nb::python_error& failure) {
    if (!failure.matches(PyExc_OverflowError)) throw;
    throw input_error("it holds an integer that is too large for any float");
  }
}

Tensor strings_from(nb::handle array, std::vector<int64_t> shape) {
  std::vector<std::string> strings;
  for (const nb::handle item : nb::object(array.attr("ravel")().attr("tolist")())) {
    if (!nb::isinstance<nb::str>(item) && !nb::isinstance<nb::bytes>(item)) {
      throw input_error("expected numbers or strings, got {}", nb::inst_name(item).c_str());
    }
    strings.push_back(bytes_from(item));
  }
  return Tensor::of_strings(std::move(shape), std::move(strings));
}

nb::object array_of_strings(const Tensor& tensor) {
  nb::object array =
      checked(PyArray_Empty(tensor.shape().size(), tensor.shape().data(), descriptor_of(DType::String), 0));
  auto** items = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (int64_t i = 0; i < tensor.size(); ++i)
    Py_DecRef(std::exchange(items[i], text_from(tensor.string_at(i)).release().ptr()));
  return array;
}

/// ml_dtypes keeps the unused bits of such a byte clear, where Ferrule extends the sign.
bool is_narrow_signed(DType dtype) { return dtype == DType::I2 || dtype == DType::I4; }

template <typename Change>
Tensor with_each_byte(const Tensor& tensor, const Change& change) {
  Tensor result = Tensor::allocate(tensor.dtype(), tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) result.mutable_data<uint8_t>()[i] = change(tensor.get<uint8_t>(i));
  return result;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_numpy(nb::handle object) { return PyArray_Check(object.ptr()) || PyArray_IsScalar(object.ptr(), Generic); }

nb::handle numpy_dtype(DType dtype) {
  static std::array<nb::handle, static_cast<size_t>(DType::Handle) + 1> known;
  nb::handle& descriptor = known[static_cast<size_t>(dtype)];
  if (!descriptor) {
    // Importing ml_dtypes teaches NumPy these names. Most models never need it.
    const bool is_extension =
        (is_narrow_float(dtype) && dtype != DType::F16) || (is_integer(dtype) && bits_of(dtype) < 8);
    if (is_extension) nb::module_::import_("ml_dtypes");
    const std::string_view name = dtype >= DType::String ? "object" : long_name_of(dtype);
    descriptor = nb::module_::import_("numpy").attr("dtype")(text_from(name)).release();
  }
  return descriptor;
}

Tensor tensor_from(nb::handle object, std::optional<DType> wanted) {
  nb::object array = dense_array(object);
  const bool is_literal = PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) ||
                          PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr());
  if (is_literal && holds_long_integers(array)) array = long_integers_as_floats(array, wanted);
  DType dtype = dtype_of(array);
  if (is_literal && (dtype == DType::F64 || dtype == DType::I64 || dtype == DType::U64) && wanted &&
      is_float(*wanted)) {
    dtype = *wanted;
    array = array.attr("astype")(numpy_dtype(dtype));
  }
  PyArrayObject* raw = as_array(array);
  std::vector<int64_t> shape(PyArray_DIMS(raw), PyArray_DIMS(raw) + PyArray_NDIM(raw));
  if (dtype == DType::String) return strings_from(array, std::move(shape));
  Tensor tensor(dtype, std::move(shape), PyArray_DATA(raw), share(std::move(array)));
  if (!is_narrow_signed(dtype)) return tensor;
  return with_each_byte(tensor, [&](uint8_t bits) { return Scalar::from_bits(dtype, bits).bits(); });
}

nb::object array_from(const Tensor& tensor, Access access) {
  if (tensor.side() == Side::Device) return device_array_from(tensor);
  if (tensor.dtype() == DType::String) return array_of_strings(tensor);
  if (tensor.dtype() == DType::Handle) throw unsupported_error("a tensor of addresses cannot be passed to Python");
  // Python may keep the array for as long as it likes, so the memory must have an owner.
  Tensor held = tensor.owner() ? tensor : tensor.copy();
  if (is_narrow_signed(held.dtype())) {
    held = with_each_byte(held, [mask = (1 << bits_of(held.dtype())) - 1](uint8_t bits) { return bits & mask; });
  }
  const int flags = access == Access::Writable ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO;
  nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, descriptor_of(held.dtype()), held.shape().size(),
                                                  held.shape().data(), nullptr, held.mutable_data(), flags, nullptr));
  using Owner = std::shared_ptr<const void>;
  nb::capsule owner(new Owner(held.owner()), [](void* owner) noexcept { delete static_cast<Owner*>(owner); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

std::shared_ptr<PyObject> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const HeldGil gil;
            unless_exiting([held] { Py_DECREF(held); });
          }};
}

nb::str text_from(std::string_view bytes) {
  return nb::steal<nb::str>(
      checked(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape")).release());
}

std::string bytes_from(nb::handle text) {
  if (PyUnicode_CheckExact(text.ptr())) {
    Py_ssize_t size = 0;
    if (const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) return {bytes, static_cast<size_t>(size)};
    PyErr_Clear();  // It has surrogates.
  }
  const nb::object encoded = PyBytes_Check(text.ptr())
                                 ? nb::borrow(text)
                                 : checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  return {PyBytes_AsString(encoded.ptr()), static_cast<size_t>(PyBytes_Size(encoded.ptr()))};
}

}  // namespace ferrule::python
