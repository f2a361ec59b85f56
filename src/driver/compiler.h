#pragma once

#include "driver/options.h"
#include "importers/import.h"
#include "runtime/bundle.h"

/// From a model's source to compiled variants, for any targets. Nothing here loads or runs what it makes.
namespace ferrule::driver {

ImportOptions import_options(const Options& options);
/// Hands the source to the importer that its contents call for.
ImportedModel import_model(const ModelSource& source, const Options& options);
/// The result has a program that serves these inputs, which fit the model's `ports`.
ImportedModel import_variant(const ModelSource& source, const Options& options, std::span<const runtime::Port> ports,
                             std::span<const ffi::Any> inputs);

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
