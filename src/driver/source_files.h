#pragma once

#include <optional>

#include "base/function_ref.h"
#include "driver/options.h"
#include "runtime/format/format.h"

/// Opening a model's files, keeping a compile safe from what happens to them, and them safe from what it writes.
namespace ferrule::driver {

/// The path may be a folder, if an importer finds its model there.
ModelSource source_from_file(const std::filesystem::path& given);

/// Whether the source is a .frl file, which needs no compiler.
bool is_precompiled(const ModelSource& source);
/// Throws an input error for an option that only a compiler could honour.
runtime::Bundle read_precompiled(const ModelSource& source, const Options& options);
/// The option `map_weights`.
runtime::WeightStorage weight_storage(const Options& options);

/// Does `work`, which may read the source and compute with its constants. The result depends neither on the caller's
/// floating-point mode nor on a file that is overwritten meanwhile, which is an error.
void read_source(const ModelSource& source, FunctionRef<void()> work);

/// The same, for work that has a result.
template <typename Work>
auto reading(const ModelSource& source, const Work& work) {
  std::optional<decltype(work())> result;
  read_source(source, [&] { result.emplace(work()); });
  return std::move(*result);
}

/// Throws an input error if `output` is a file that the model is compiled from. Files of weights are known once it has
/// been imported.
void refuse_overwriting(const ModelSource& source, const Options& options, const std::filesystem::path& output);

}  // namespace ferrule::driver
