#include "os/log.h"

#include <mutex>
#include <utility>

#include "os/fork.h"

namespace ferrule {
namespace {

struct Log {
  std::mutex mutex;
  WarningHandler handler;
};

Log& process_log() {
  static Log log;
  return log;
}

WarningHandler current_handler() {
  const ForkSafeLock lock(process_log().mutex);
  return process_log().handler;
}

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  const ForkSafeLock lock(process_log().mutex);
  return std::exchange(process_log().handler, std::move(handler));
}

void warn(const std::string& message) {
  const WarningHandler handler = current_handler();
  if (handler) handler(message);
}

}  // namespace ferrule
