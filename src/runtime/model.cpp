#include "runtime/model.h"

#include <algorithm>
#include <utility>

#include "os/float_mode.h"
#include "os/log.h"
#include "runtime/cuda/tensors.h"
#include "runtime/execution/stopping.h"
#include "runtime/format/format.h"

namespace ferrule::runtime {

Model::Model(Bundle bundle, const Settings& settings)
    : common_(std::move(bundle)), settings_(settings), variants_(std::exchange(common_.variants, {}), settings) {}

Variant Model::variant_for(std::span<ffi::Any> inputs, const RunOptions& options) const {
  const DefaultFloatMode float_mode;
  if (common_.require_intact) common_.require_intact();
  conform_inputs(common_.signature.inputs, inputs);
  Variant variant = variants_.find(inputs);
  if (variant) return variant;
  std::unique_lock lock(adding_mutex_, std::defer_lock);
  run_stoppably(options, [&] { lock.lock(); });
  variant = variants_.find(inputs);
  return variant ? variant : add_variant_stoppably(inputs, options);
}

/// If every run had a timeout that is shorter than the compile, none would ever succeed. So each try gets twice the
/// time of the last.
Variant Model::add_variant_stoppably(std::span<const ffi::Any> inputs, RunOptions options) const {
  const Deadline start = Deadline::clock::now();
  options.deadline = std::max(options.deadline, start + 2 * timed_out_after_);
  Variant variant;
  try {
    run_stoppably(options, [&] { variant = add_variant_for(inputs); });
  } catch (const Error&) {
    if (const Deadline now = Deadline::clock::now(); now >= options.deadline) timed_out_after_ = now - start;
    throw;
  }
  timed_out_after_ = {};
  return variant;
}

Variant Model::add_variant_for(std::span<const ffi::Any> inputs) const {
  const Builds* evicted = evicted_.find(inputs);
  // The compiler may read any input's value.
  const auto compile = [&] {
    return compile_for(cuda::on_host(ffi::Any::list({inputs.begin(), inputs.end()})).items());
  };
  Variant variant = variants_.add(evicted != nullptr ? *evicted : compile());
  evicted_.remove(evicted);
  if (std::optional<Builds> excess = variants_.unload_excess()) evicted_.put(std::move(*excess), variants_.loaded());
  return variant;
}

Variant Model::representative() const {
  const std::vector<Variant> variants = variants_.loaded();
  return variants.empty() ? nullptr : variants.front();
}

Bundle Model::loaded_bundle() const {
  Bundle bundle = common_;
  bundle.variants = variants_.builds();
  return bundle;
}

Bundle Model::bundle() const {
  std::unique_lock lock(adding_mutex_);
  Bundle bundle = loaded_bundle();
  bundle.variants.insert(bundle.variants.end(), evicted_.variants().begin(), evicted_.variants().end());
  const size_t forgotten_count = evicted_.forgotten_count();
  lock.unlock();

  if (forgotten_count > 0) {
    warn(
        fmt::format("only the {} variants last used are saved, as the model has had to forget {} more; "
                    "`ferrule compile` with -i has no such limit",
                    bundle.variants.size(), forgotten_count));
  }
  return bundle;
}

void Model::save(const std::filesystem::path& path) const { save_frl(bundle(), path); }

Builds Model::compile_for(std::span<const ffi::Any> inputs) const {
  throw miss_error(inputs).with_help(
      "a .frl file holds only the variants that were compiled into it; to add one, give such inputs to "
      "`ferrule compile` with -i, or run the original model on them before `save`");
}

Error Model::miss_error(std::span<const ffi::Any> inputs) const {
  // The variant that these inputs get furthest into is the likeliest to have been meant.
  const auto guards_passed = [&](const Variant& variant) {
    const std::vector<Guard>& guards = variant->description().guards;
    return first_broken(guards, inputs) - guards.data();
  };
  const Variant nearest = std::ranges::max(variants_.loaded(), {}, guards_passed);
  return guard_error(*first_broken(nearest->description().guards, inputs), common_.signature.inputs, inputs);
}

}  // namespace ferrule::runtime
