#include "runtime/model.h"

#include <algorithm>

namespace ferrule::runtime {

Model::Model(Bundle bundle, const Settings& settings)
    : signature_(std::move(bundle.signature)),
      waiting_for_(std::move(bundle.waiting_for)),
      require_intact_(std::move(bundle.require_intact)),
      threads_(settings.threads()),
      variants_(std::move(bundle.variants), settings) {}

Variant Model::variant_for(std::span<ffi::Any> inputs) const {
  if (require_intact_) require_intact_();
  conform_inputs(signature_.inputs, inputs);
  if (Variant variant = variants_.find(inputs)) return variant;
  const std::scoped_lock lock(compile_mutex_);
  if (Variant variant = variants_.find(inputs)) return variant;
  return variants_.add(compile_for(inputs));
}

Variant Model::representative() const {
  const std::vector<Variant> variants = variants_.loaded();
  return variants.empty() ? nullptr : variants.front();
}

Bundle Model::bundle() const { return {signature_, variants_.builds(), waiting_for_, require_intact_}; }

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
  return guard_error(*first_broken(nearest->description().guards, inputs), signature_.inputs, inputs);
}

}  // namespace ferrule::runtime
