#include "base/log.h"

#include <mutex>
#include <utility>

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

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::scoped_lock lock(process_log().mutex);
  return std::exchange(process_log().handler, std::move(handler));
}

void warn(const std::string& message) {
  std::unique_lock lock(process_log().mutex);
  const WarningHandler handler = process_log().handler;
  lock.unlock();
  if (handler) handler(message);
}

}  // namespace ferrule
