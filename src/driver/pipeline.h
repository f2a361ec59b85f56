#pragma once

#include "driver/dump.h"
#include "driver/options.h"
#include "importers/import.h"
#include "passes/passes.h"
#include "runtime/artifact.h"

namespace ferrule {
struct Schedule;
}

/// The way from an imported model to machine code.
namespace ferrule::driver {

/// These are parts of the schedule and not passes, but `disable_passes` takes their names.
inline constexpr std::string_view fusion_name = "fuse";
inline constexpr std::string_view winograd_name = "winograd";

/// The passes that the options ask for. Throws an input error, with the near matches, for a name that is no pass.
std::vector<std::string> chosen_passes(const Options& options);

/// The program after the passes so named, with the fetched values as its outputs.
Program apply_passes(Program program, std::span<const std::string> names, const Options& options, Dump& dump,
                     const passes::Instruments& instruments = {});

/// Sees the program that the passes left, and the loops that were written for it.
using ScheduleObserver = std::function<void(const Program& program, const Schedule& loops)>;

/// For a model that has a program. `ports` are its inputs, and `threads` is for the compiler's own use.
runtime::Artifact compile(const ImportedModel& model, std::span<const runtime::Port> ports, const Options& options,
                          int threads, const ScheduleObserver& observe = {}, Dump dump = Dump());

/// The `passes::Evaluator`.
std::vector<Tensor> evaluate(const Program& program);

}  // namespace ferrule::driver
