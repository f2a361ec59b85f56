#pragma once

#include "base/function_ref.h"

/// Stopping long work that is no run, such as a compile.
namespace ferrule {

/// Does `work`, during which each `cancellation_point` of this thread calls `check`. Once that has thrown an Error, so
/// does every later point and so does this function, whatever the work has made of the error.
void run_cancellably(FunctionRef<void()> check, FunctionRef<void()> work);

/// Whether this thread is inside `run_cancellably`.
bool is_cancellable();

/// Throws if the work of this thread has been told to stop. It takes a few nanoseconds.
void cancellation_point();

}  // namespace ferrule
