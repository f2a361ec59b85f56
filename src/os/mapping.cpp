#include "os/mapping.h"

#include <sys/mman.h>

#include <csignal>
#include <map>

#include "base/error.h"
#include "os/fork.h"

namespace ferrule {
namespace {

/// It guards all that follows. The handler may take it, since no thread touches a mapped page while holding it.
std::mutex mutex;
int trap_count = 0;
struct sigaction programs_action = {};

/// By the address of their ends. It is never destroyed, as a model may outlive it.
std::map<const void*, Mapping*>& mappings() {
  static auto* const all = new std::map<const void*, Mapping*>;
  return *all;
}

void on_bus_error(int number, siginfo_t* details, void* context) {
  if (details->si_code == BUS_ADRERR && BusErrorTrap::repair(details->si_addr)) return;
  if (programs_action.sa_handler == SIG_DFL || programs_action.sa_handler == SIG_IGN) {
    ::sigaction(number, &programs_action, nullptr);
    std::raise(number);
  } else if ((programs_action.sa_flags & SA_SIGINFO) != 0) {
    programs_action.sa_sigaction(number, details, context);
  } else {
    programs_action.sa_handler(number);
  }
}

bool is_handling_bus_errors() {
  struct sigaction action = {};
  ::sigaction(SIGBUS, nullptr, &action);
  return action.sa_sigaction == on_bus_error;
}

/// Returns whether the signal was blocked on this thread. A fault while it is blocked kills the process.
bool block_bus_errors(bool is_blocked) {
  sigset_t bus_error;
  sigset_t before;
  sigemptyset(&bus_error);
  sigaddset(&bus_error, SIGBUS);
  pthread_sigmask(is_blocked ? SIG_BLOCK : SIG_UNBLOCK, &bus_error, &before);
  return sigismember(&before, SIGBUS) == 1;
}

}  // namespace

Mapping::Mapping(const RegularFile& file, size_t size, bool is_writable) {
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ | (is_writable ? PROT_WRITE : 0), MAP_PRIVATE, file.descriptor(), 0);
  if (address == MAP_FAILED) throw resource_error("cannot map \"{}\": {}", file.path().native(), system_failure());
  bytes_ = {static_cast<std::byte*>(address), size};
  const ForkSafeLock lock(mutex);
  mappings().emplace(bytes_.data() + size, this);
}

void Mapping::prefer_huge_pages() const { ::madvise(bytes_.data(), bytes_.size(), MADV_HUGEPAGE); }

Mapping::~Mapping() {
  if (bytes_.empty()) return;
  {
    const ForkSafeLock lock(mutex);
    mappings().erase(bytes_.data() + bytes_.size());
  }
  ::munmap(bytes_.data(), bytes_.size());
}

BusErrorTrap::BusErrorTrap() : was_blocked_(block_bus_errors(false)) {
  const ForkSafeLock lock(mutex);
  if (trap_count++ > 0 || is_handling_bus_errors()) return;
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  ::sigaction(SIGBUS, &action, &programs_action);
}

BusErrorTrap::~BusErrorTrap() {
  if (was_blocked_) block_bus_errors(true);
  const ForkSafeLock lock(mutex);
  // A handler that the program has set meanwhile stays.
  if (--trap_count == 0 && is_handling_bus_errors()) ::sigaction(SIGBUS, &programs_action, nullptr);
}

bool BusErrorTrap::repair(const void* address) {
  const ForkSafeLock lock(mutex);
  // A vector load may fault on the bytes between a mapping's end and that of its last page.
  const auto offset_in_page = reinterpret_cast<uintptr_t>(address) % ::getpagesize();
  const std::byte* start = static_cast<const std::byte*>(address) - offset_in_page;
  const auto found = mappings().upper_bound(start);
  if (found == mappings().end() || start < found->second->bytes_.data()) return false;
  Mapping& mapping = *found->second;
  mapping.has_faulted_ = true;
  return ::mmap(mapping.bytes_.data(), mapping.bytes_.size(), PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

}  // namespace ferrule
