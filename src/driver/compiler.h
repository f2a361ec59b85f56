#pragma once

#include "driver/options.h"
#include "runtime/bundle.h"

/// From a model's source to compiled variants, for any targets. Nothing here loads or runs what it makes.
namespace ferrule::driver {

/// Those that the option `target` lists, with commas between them.
std::vector<Target> targets_of(const Options& options);
/// Throws, and says why, unless this machine can run one of them.
void require_runnable(const Options& options);
/// The option `threads`, or its default.
int threads_of(const Options& options);

/// The model with its variant for the usual inputs, or with none if compiling takes the value of an input.
runtime::Bundle compile_model(const ModelSource& source, const Options& options);

/// The same, for a caller that will not load the result. It checks the options, and refuses a .frl file.
runtime::Bundle compile_to_save(const ModelSource& source, const Options& options);

/// A variant for these inputs, which fit the model's `ports`.
runtime::Builds compile_variant(const ModelSource& source, const Options& options, std::span<const runtime::Port> ports,
                                std::span<const ffi::Any> inputs);

/// Adds a variant for these inputs, unless one that the bundle has already serves them.
void add_variant(runtime::Bundle& bundle, const ModelSource& source, const Options& options,
                 std::span<ffi::Any> inputs);

}  // namespace ferrule::driver
