#include "runtime/execution/calling_run.h"

#include <utility>

#include "runtime/execution/run.h"

namespace ferrule::runtime {
namespace {

thread_local Run* calling_run = nullptr;

}  // namespace

CallingRun::CallingRun(Run& run) : outer_(std::exchange(calling_run, &run)) {}
CallingRun::~CallingRun() { calling_run = outer_; }

void check_for_stop() {
  if (calling_run != nullptr) calling_run->check_for_stop();
}

void claim_memory(int64_t count, int64_t item_bytes) {
  if (calling_run != nullptr) calling_run->claim_for_call(byte_size(DType::U8, std::array{count, item_bytes}));
}

}  // namespace ferrule::runtime
