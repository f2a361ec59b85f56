#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "os/log.h"
#include "sessions/failure.h"

namespace ferrule::python {
namespace {

/// The last exception that a Python callback raised on this thread, and the message that it travels under.
struct Travelling {
  std::shared_ptr<PyObject> exception;
  std::string message;
};
thread_local Travelling travelling;

nb::module_ errors_module() { return nb::module_::import_("ferrule._errors"); }

nb::object exception_for(const Error& error) {
  const nb::object type = errors_module().attr("BY_CODE")[nb::int_(static_cast<int>(error.kind()))];
  const auto* failure = dynamic_cast<const sessions::Failure*>(&error);
  if (failure == nullptr) return type(text_from(error.what()));
  const nb::module_ errors = nb::module_::import_("ferrule.onnxruntime._errors");
  return errors.attr("failure")(static_cast<int>(failure->code), type, text_from(error.what()));
}

void raise(const Error& error) {
  const Travelling original = std::exchange(travelling, {});
  const std::string_view message = error.what();
  nb::object exception;
  if (original.exception && message == original.message) {
    exception = nb::borrow(original.exception.get());
  } else {
    exception = exception_for(error);
    if (original.exception && message.ends_with(original.message)) {
      exception.attr("__cause__") = nb::handle(original.exception.get());
    }
  }
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void issue_warning(const std::string& message) {
  const HeldGil gil;
  // Level 2 is the caller of the package's function. A filter may turn the warning into an exception.
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 2, "%s", message.c_str()) != 0) throw error_from(nb::python_error());
}

}  // namespace

Error error_from(const nb::python_error& exception) {
  const nb::handle value = exception.value();
  std::string message = bytes_from(nb::str(value));
  ErrorKind kind = exception.matches(PyExc_KeyboardInterrupt) ? ErrorKind::Cancelled : ErrorKind::Input;
  if (exception.matches(errors_module().attr("Error"))) {
    kind = static_cast<ErrorKind>(nb::cast<int>(value.attr("code")));
  } else {
    message = fmt::format("{}: {}", nb::inst_name(value).c_str(), message);
  }
  travelling = {share(nb::borrow(value)), message};
  return {kind, message};
}

void bind_errors() {
  set_warning_handler(issue_warning);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise(error);
    }
  });
}

}  // namespace ferrule::python
