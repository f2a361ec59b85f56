// The minimum, typical and maximum of a size, or of each axis of a value.
#include <algorithm>

#include "base/size_range.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "plugin_api/handles.h"

namespace ferrule::plugin_api {
namespace {

using ffi::Any;

/// Whether the size's upper bound comes only from the limit that all sizes have.
bool is_unlimited(const Dim& size) {
  const int64_t usual_limit = SizeRange().max;
  loop::Substitution halved;
  for (const Dim& symbol : loop::variables_in(size)) {
    if (symbol->bounds.max < usual_limit) continue;
    halved.emplace_back(symbol, loop::size_variable("", {symbol->bounds.min, usual_limit / 2}));
  }
  return size->bounds.max >= loop::max_size || loop::substitute(size, halved)->bounds.max != size->bounds.max;
}

Any profile_of(const Dim& size, int64_t least) {
  if (size.dtype() != DType::I64) throw input_error("only an integer size has a profile");
  if (const std::optional<int64_t> fixed = size.integer()) return Any::list({*fixed, *fixed, *fixed});
  const int64_t min = std::max(size->bounds.min, least);
  const int64_t max = std::max(size->bounds.max, min);
  return Any::list({min, std::clamp(loop::estimate(size), min, max), is_unlimited(size) ? Any() : Any(max)});
}

Any profile(const Any& subject) {
  if (!holds<ValueHandle>(subject)) return profile_of(loop::simplify(size_from(subject)), INT64_MIN);
  std::vector<Any> axes;
  for (const Dim& size : ffi::unpack<ValueHandle>(subject).get().shape()) axes.push_back(profile_of(size, 0));
  return Any::list(std::move(axes));
}

}  // namespace

void add_profile_function(ffi::Registry& registry) { registry.add("graph.profile", profile); }

}  // namespace ferrule::plugin_api
