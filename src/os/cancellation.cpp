#include "os/cancellation.h"

#include <optional>
#include <utility>

#include "base/error.h"

namespace ferrule {
namespace {

struct Scope;
thread_local Scope* innermost = nullptr;

struct Scope {
  FunctionRef<void()> check;
  std::optional<Error> reason;
  Scope* outer = std::exchange(innermost, this);

  ~Scope() { innermost = outer; }

  void throw_if_stopped() const {
    if (reason) throw Error(*reason);
  }
};

}  // namespace

void run_cancellably(FunctionRef<void()> check, FunctionRef<void()> work) {
  Scope scope{check};
  try {
    work();
  } catch (const Error&) {
    if (!scope.reason) throw;
  }
  scope.throw_if_stopped();
}

bool is_cancellable() { return innermost != nullptr; }

void cancellation_point() {
  Scope* const scope = innermost;
  if (scope == nullptr) return;
  scope->throw_if_stopped();
  // The check may itself reach a point, which belongs to the work around this one.
  innermost = scope->outer;
  try {
    scope->check();
  } catch (const Error& error) {
    scope->reason = error;
  }
  innermost = scope;
  scope->throw_if_stopped();
}

}  // namespace ferrule
