#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "failure.h"

namespace ferrule::emulator {
namespace {

/// A GPU gives each thread at most 512 KB.
constexpr size_t stack_bytes = 640 << 10;

// The driver's lock lets only one fiber run at a time.
std::jmp_buf resumer;
Fiber* starting = nullptr;

}  // namespace

// swapcontext sets the signal mask with a system call, so it only gets a fiber onto its stack.
Fiber::Fiber(void (*body)())
    : body_(body),
      stack_(static_cast<char*>(
          mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  require(stack_ != MAP_FAILED, Result::OutOfMemory, "there is no room for a thread's stack");
  mprotect(stack_, getpagesize(), PROT_NONE);
  // Stacks that all began at one place in their pages would compete for the same lines of the cache.
  static size_t made = 0;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack_, .ss_flags = 0, .ss_size = stack_bytes - made++ % 199 * 320};
  makecontext(&context, start, 0);
  starting = this;
  if (_setjmp(resumer) == 0) setcontext(&context);
}

Fiber::~Fiber() { munmap(stack_, stack_bytes); }

void Fiber::start() {
  Fiber& self = *starting;
  while (true) {
    self.suspend();
    self.body_();
  }
}

void Fiber::resume() {
  if (_setjmp(resumer) == 0) _longjmp(own_place_, 1);
}

void Fiber::suspend() {
  if (_setjmp(own_place_) == 0) _longjmp(resumer, 1);
}

}  // namespace ferrule::emulator
