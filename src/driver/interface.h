#pragma once

#include "driver/options.h"
#include "importers/import.h"
#include "runtime/artifact.h"

/// Puts what an importer says of a model's inputs and outputs in the runtime's terms.
namespace ferrule::driver {

/// As declared, and narrowed by the option `shapes`.
std::vector<runtime::Port> input_ports(const ImportedModel& model, const Options& options);

/// The outputs of `program`, with the types that it gives them: a file's own word on these is often wrong.
std::vector<runtime::Port> output_ports(const Program& program, std::span<const DeclaredPort> declared = {});
/// For a model that has no program yet.
std::vector<runtime::Port> declared_output_ports(const ImportedModel& model, const Options& options);

/// What the model's program assumes about inputs that fit `ports`.
std::vector<runtime::Guard> guards_of(const ImportedModel& model, std::span<const runtime::Port> ports);

}  // namespace ferrule::driver
