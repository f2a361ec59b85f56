#include "schedule/schedule.h"

#include "schedule/entry/entry.h"

namespace ferrule {

Schedule schedule(const Program& program, const Target& target, const ScheduleOptions& options) {
  return EntryWriter(program, target, options).write();
}

}  // namespace ferrule
