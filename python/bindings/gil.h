#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace ferrule::python {

/// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // An interpreter that is shutting down ends a daemon thread here, by unwinding its stack. That would abort the
      // process, so the thread waits for the exit instead, as it does from Python 3.14 on.
      while (true) ::pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace ferrule::python
