#include "runtime/execution/calling_run.h"

#include <utility>

#include "runtime/execution/run.h"

namespace ferrule::runtime {
namespace {

thread_local ThreadContext* calling_thread = nullptr;

/// Waking another thread takes a few microseconds.
constexpr int64_t least_shared_work = 1 << 12;

using RangeBody = FunctionRef<void(int64_t, int64_t)>;

abi::Status run_range(abi::Context* context, const void* body, int64_t begin, int64_t end) try {
  const CallingRun calling(ThreadContext::of(context));
  (*static_cast<const RangeBody*>(body))(begin, end);
  return 0;
} catch (...) {
  return ThreadContext::of(context).run->fail(ffi::current_error());
}

}  // namespace

CallingRun::CallingRun(ThreadContext& context) : outer_(std::exchange(calling_thread, &context)) {}
CallingRun::~CallingRun() { calling_thread = outer_; }

void check_for_stop() {
  if (calling_thread != nullptr) calling_thread->run->check_for_stop(*calling_thread);
}

void claim_memory(int64_t count, int64_t item_bytes) {
  if (calling_thread == nullptr) return;
  calling_thread->run->claim_for_call(byte_size(DType::U8, std::array{count, item_bytes}));
}

void share_among_threads(int64_t count, int64_t work, int64_t scratch_bytes, RangeBody body) {
  if (count == 0) return;
  const bool is_shared = calling_thread != nullptr && work >= least_shared_work / count;
  const int64_t threads = is_shared ? std::min(calling_thread->run->threads(), count) : 1;
  claim_memory(threads, scratch_bytes);
  if (threads == 1) return body(0, count);
  // The run has kept the failure itself, and reports that one.
  if (const abi::Status status = calling_thread->run->parallel_for(*calling_thread, run_range, &body, count)) {
    throw Error(static_cast<ErrorKind>(status), "a thread has failed");
  }
}

}  // namespace ferrule::runtime
