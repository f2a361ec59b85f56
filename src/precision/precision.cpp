#include "precision/precision.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ferrule {

constexpr auto precision_names = std::to_array<std::string_view>({"float32", "tf32", "float16", "bf16", "auto"});

std::string_view name_of(Precision precision) { return precision_names.at(static_cast<size_t>(precision)); }

Precision precision_named(std::string_view name) {
  const auto* found = std::ranges::find(precision_names, name);
  if (found != precision_names.end()) return static_cast<Precision>(found - precision_names.begin());
  throw input_error(R"(precision must be "float32", "bf16" or "auto", and is "{}")", name)
      .with_help(R"(a GPU target also takes "tf32" and "float16")");
}

}  // namespace ferrule
