#pragma once

#include "driver/dump.h"
#include "driver/options.h"
#include "graph/program.h"
#include "schedule/schedule.h"

/// The options `precision` and `keep_float32`. See docs/precision.md.
namespace ferrule::driver {

/// Throws for a precision that is not known, and warns if a target lacks its instructions. It is called once for a
/// model, however many variants are compiled.
void check_precision(const Options& options);

/// Rounds the factors of those products that `options` allow and that gain by it. `program` has been through the
/// passes.
Program lower_precision(const Program& program, const Options& options, const Target& target,
                        const ScheduleOptions& schedule, Dump& dump);

}  // namespace ferrule::driver
