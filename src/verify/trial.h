#pragma once

#include <memory>

#include "driver/options.h"
#include "importers/import.h"
#include "runtime/executable.h"

namespace ferrule::verify {

using driver::Options;

using Outputs = std::vector<ffi::Any>;

/// A program with one set of inputs: what is compiled and run in different ways to check it.
struct Trial {
  ImportedModel model;  ///< It has a program, which serves the inputs.
  std::vector<runtime::Port> ports;
  std::vector<ffi::Any> inputs;  ///< One for each port.

  const Program& program() const { return *model.program; }
  /// For another program that has the same inputs.
  Trial with(Program other) const;
};

/// Gives a value for each port, with none for those left out.
using InputMaker = FunctionRef<std::vector<ffi::Any>(const std::vector<runtime::Port>& ports)>;

/// Imports the model as a run on those inputs would. The program's outputs are the fetched values.
Trial import_trial(const ModelSource& source, const Options& options, InputMaker make_inputs);

/// Compiles afresh: the disk cache is neither read nor written.
std::unique_ptr<runtime::Executable> build(const Trial& trial, const Options& options);
Outputs run(const runtime::Executable& executable, const Trial& trial);

/// Those of the plain pipeline, on the same target.
Options plain_options(const Options& options);
Outputs run_plainly(const Trial& trial, const Options& options);
/// After the plain pipeline's passes that one more reader of each value would hinder: half-precision values are in
/// float32 wherever it would leave them unrounded, and padding is skipped if the options ask for zeros there.
Trial ready_for_taps(const Trial& trial, const Options& options);

}  // namespace ferrule::verify
