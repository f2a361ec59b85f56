#include "stopping.h"

#include <exception>
#include <utility>

#include "base/error.h"
#include "gil.h"
#include "runtime/execution/stopping.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;

/// What a signal handler raised, while the run that it stopped is winding up.
thread_local std::exception_ptr interruption;

void handle_signals() {
  // Only the main thread runs handlers, so the others need not wait for the GIL.
  if (::gettid() != ::getpid()) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return;
  interruption = std::make_exception_ptr(nb::python_error());
  throw Error(ErrorKind::Cancelled, "the run was interrupted");
}

}  // namespace

void run_interruptibly(runtime::RunOptions options, FunctionRef<void(const runtime::RunOptions&)> run) try {
  options.poll_interrupt = handle_signals;
  const ReleasedGil no_gil;
  run(options);
} catch (const Error&) {
  if (interruption) std::rethrow_exception(std::exchange(interruption, nullptr));
  throw;
}

void work_interruptibly(FunctionRef<void()> work) {
  run_interruptibly({}, [&](const runtime::RunOptions& options) { runtime::run_stoppably(options, work); });
}

void bind_cancel_token(nb::module_& module) {
  using runtime::CancelToken;
  nb::class_<CancelToken>(module, "CancelToken", "Stops the runs that are given it, now and later.")
      .def(nb::init<>())
      .def("cancel", &CancelToken::cancel, "Any thread may call this. It returns at once, and cannot be undone.")
      .def_prop_ro("cancelled", &CancelToken::is_cancelled, "Whether `cancel` has been called.")
      .attr("__module__") = "ferrule";
}

}  // namespace ferrule::python
