#pragma once

#include "driver/pass_table.h"
#include "importers/import.h"
#include "runtime/artifact.h"

namespace ferrule {
struct Schedule;
}

/// The way from an imported model to machine code.
namespace ferrule::driver {

/// Sees the program that the passes left, and the loops that were written for it.
using ScheduleObserver = std::function<void(const Program& program, const Schedule& loops)>;

/// For a model that has a program. `ports` are its inputs, and `threads` is for the compiler's own use.
runtime::Artifact compile(const ImportedModel& model, std::span<const runtime::Port> ports, const Options& options,
                          int threads, const ScheduleObserver& observe = {}, Dump dump = Dump());

/// The `passes::Evaluator`.
std::vector<Tensor> evaluate(const Program& program);

}  // namespace ferrule::driver
