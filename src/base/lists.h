#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <vector>

namespace ferrule {

inline bool is_listed(std::span<const std::string> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

template <typename T>
void add_once(std::vector<T>& items, const std::type_identity_t<T>& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

/// The value that `share` of the others lie below. There must be at least one.
template <typename T>
T quantile(std::vector<T> values, double share) {
  const auto place = values.begin() + std::lround(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace ferrule
