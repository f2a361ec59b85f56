#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace ferrule::python {

/// For a call of Python's C interface that may wait for the GIL. An interpreter that is shutting down ends a daemon
/// thread there, by unwinding its stack. That would abort the process, so the thread waits for the exit instead, as it
/// does from Python 3.14 on.
template <typename Call>
auto unless_exiting(const Call& call) {
  try {
    return call();
  } catch (...) {
    while (true) ::pause();
  }
}

/// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    unless_exiting([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// Lets native code call Python for as long as it lives.
class HeldGil {
 public:
  HeldGil() = default;
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  static PyGILState_STATE acquire() {
    // Once the interpreter is gone, a thread that it had cannot even be told so.
    while (!Py_IsInitialized() && PyGILState_GetThisThreadState() == nullptr) ::pause();
    return unless_exiting(PyGILState_Ensure);
  }

  PyGILState_STATE state_ = acquire();
};

}  // namespace ferrule::python
