#include "base/near_matches.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace ferrule {
namespace {

constexpr size_t most_matches = 3;
/// Comparing takes time quadratic in the length, and names may come from a file.
constexpr size_t longest_compared = 256;

std::string folded(std::string_view name) {
  std::string result(name.substr(0, longest_compared));
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> near_matches(std::string_view name, std::span<const std::string> candidates) {
  const std::string wanted = folded(name);
  std::vector<std::pair<size_t, std::string>> near;
  for (const std::string& candidate : candidates) {
    const std::string offered = folded(candidate);
    const size_t distance = edit_distance(wanted, offered);
    const bool is_part = wanted.size() >= 3 && offered.find(wanted) != std::string::npos;
    if (is_part || distance <= (wanted.size() + 2) / 3) near.emplace_back(distance, candidate);
  }
  std::ranges::sort(near);
  near.resize(std::min(near.size(), most_matches));
  std::vector<std::string> names;
  for (auto& [distance, candidate] : near) names.push_back(std::move(candidate));
  return names;
}

std::string did_you_mean(std::string_view name, std::span<const std::string> candidates) {
  const std::vector<std::string> near = near_matches(name, candidates);
  return near.empty() ? "" : fmt::format("; did you mean \"{}\"?", fmt::join(near, "\" or \""));
}

}  // namespace ferrule
