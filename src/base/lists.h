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

/// An empty text has no parts, and a separator at the end starts none.
inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    parts.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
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
