#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "driver/builtins.h"
#include "gil.h"

namespace ferrule::python {
namespace {

using ffi::Any;

/// The opaque type of a Python object that has no counterpart among the values.
constexpr std::string_view python_object = "python.object";
/// A list may contain itself.
constexpr int deepest_list = 100;

/// Python's handle on an opaque object of another language.
struct Object {
  Any value;
};

Any value_from(nb::handle object, int depth = 0);

nb::object object_from(const Any& value) {
  switch (value.tag()) {
    case FERRULE_NONE: return nb::none();
    case FERRULE_BOOL: return nb::bool_(value.boolean());
    case FERRULE_INT: return nb::int_(value.integer());
    case FERRULE_FLOAT: return nb::float_(value.real());
    case FERRULE_STRING: return text_from(value.string());
    case FERRULE_TENSOR: return array_from(value.tensor(), Access::ReadOnly);
    case FERRULE_FUNCTION: return nb::cast(ffi::Function(value));
    case FERRULE_LIST: {
      nb::list items;
      for (const Any& item : value.items()) items.append(object_from(item));
      return items;
    }
    default:
      if (value.type_name() != python_object) return nb::cast(Object{value});
      return nb::borrow(static_cast<PyObject*>(value.object(python_object).get()));
  }
}

ffi::Function function_from(nb::handle callable) {
  if (nb::isinstance<ffi::Function>(callable)) return nb::cast<ffi::Function>(callable);
  return ffi::Function::packed([held = share(nb::borrow(callable))](ffi::Arguments arguments) {
    const HeldGil gil;
    try {
      nb::list objects;
      for (const Any& argument : arguments) objects.append(object_from(argument));
      const nb::tuple packed(objects);
      PyObject* result = unless_exiting([&] { return PyObject_Call(held.get(), packed.ptr(), nullptr); });
      if (result == nullptr) throw nb::python_error();
      return value_from(nb::steal(result));
    } catch (const nb::python_error& exception) {
      throw error_from(exception);
    }
  });
}

Any value_from(nb::handle object, int depth) {
  if (object.is_none()) return {};
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::int_>(object)) {
    int64_t integer = 0;
    if (!nb::try_cast(object, integer)) throw input_error("an integer does not fit in 64 bits");
    return integer;
  }
  if (nb::isinstance<nb::str>(object) || nb::isinstance<nb::bytes>(object)) return bytes_from(object);
  if (is_numpy(object))
    return nb::hasattr(object, "__len__") ? Any(tensor_from(object)) : value_from(object.attr("item")());
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    if (depth == deepest_list) throw input_error("lists are nested more than {} deep", deepest_list);
    std::vector<Any> items;
    for (const nb::handle item : object) items.push_back(value_from(item, depth + 1));
    return Any::list(std::move(items));
  }
  if (nb::isinstance<Object>(object)) return nb::cast<const Object&>(object).value;
  if (PyCallable_Check(object.ptr()) != 0) return function_from(object).value();
  return Any::opaque(std::string(python_object), share(nb::borrow(object)));
}

nb::object call(const ffi::Function& function, const nb::args& objects) {
  std::vector<Any> arguments;
  for (const nb::handle object : objects) arguments.push_back(value_from(object));
  const Any result = [&] {
    const ReleasedGil no_gil;
    return function.call_packed(arguments);
  }();
  return object_from(result);
}

}  // namespace

void bind_functions(nb::module_& module) {
  nb::class_<ffi::Function>(module, "Function", "A packed function, written in any language.").def("__call__", call);
  nb::class_<Object>(module, "Object", "A native object, which Python can only pass on.")
      .def("__repr__",
           [](const Object& object) { return fmt::format("<ferrule object {}>", object.value.type_name()); });

  ffi::Registry& registry = driver::registry();
  module.def("register_func", [&registry](std::string name, const nb::callable& callable, bool may_override) {
    using enum ffi::Registry::IfPresent;
    registry.add(std::move(name), function_from(callable), may_override ? Override : Fail);
  });
  module.def("get_func", [&registry](const std::string& name) { return object_from(registry.find(name).value()); });
  module.def("remove_func", [&registry](const std::string& name) { return registry.remove(name); });
  // For an engine's outputs, which arrive read-only like every argument.
  module.def("writable", [](nb::handle array) { return array_from(tensor_from(array), Access::Writable); });
  module.def("list_funcs", [&registry] { return registry.names(); });
}

}  // namespace ferrule::python
