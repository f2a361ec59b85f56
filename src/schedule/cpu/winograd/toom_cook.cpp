#include "schedule/cpu/winograd/toom_cook.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <numeric>

// A product of polynomials is fixed by its values at enough points, infinity being the last. The three matrices are
// that evaluation and interpolation, transposed.
namespace ferrule::cpu {
namespace {

/// Points near 1 in size, in pairs of opposite sign, keep the matrices sparse and the errors small.
std::vector<double> finite_points(int count) {
  constexpr double root_two = std::numbers::sqrt2;
  std::vector<double> points = {0, 1, -1, 2, -2, 0.5, -0.5};
  if (count == 5) points = {0, root_two / 2, -root_two / 2, root_two, -root_two};
  points.resize(count);
  return points;
}

/// The coefficients, lowest power first, of the product of (x - point) over all points but the one at `skipped`.
std::vector<double> polynomial_with_roots(const std::vector<double>& points, size_t skipped) {
  std::vector<double> coefficients(points.size() + 1);
  coefficients[0] = 1;
  for (size_t i = 0; i < points.size(); ++i) {
    if (i == skipped) continue;
    for (size_t power = points.size() + 1; power-- > 0;) {
      coefficients[power] = (power > 0 ? coefficients[power - 1] : 0) - points[i] * coefficients[power];
    }
  }
  for (double& coefficient : coefficients) coefficient = std::abs(coefficient) < 1e-12 ? 0 : coefficient;
  return coefficients;
}

/// Appends `rows` with their entries in every other of `width` columns, from column `first`.
void append_spread(Matrix& matrix, const Matrix& rows, int first, int width) {
  for (const std::vector<double>& row : rows) {
    std::vector<double>& spread = matrix.emplace_back(width);
    for (size_t i = 0; i < row.size(); ++i) spread[first + 2 * i] = row[i];
  }
}

}  // namespace

ToomCook::ToomCook(int results, int taps)
    : weights(results + taps - 1, std::vector<double>(taps)), result(results, std::vector<double>(results + taps - 1)) {
  const std::vector<double> points = finite_points(results + taps - 2);
  for (size_t i = 0; i < points.size(); ++i) {
    input.push_back(polynomial_with_roots(points, i));
    double scale = 1;
    for (size_t other = 0; other < points.size(); ++other) scale *= other == i ? 1 : points[i] - points[other];
    for (int tap = 0; tap < taps; ++tap) weights[i][tap] = std::pow(points[i], tap) / scale;
    for (int power = 0; power < results; ++power) result[power][i] = std::pow(points[i], power);
  }
  input.push_back(polynomial_with_roots(points, points.size()));
  weights.back().back() = 1;
  result.back().back() = 1;
}

ToomCook ToomCook::untransformed(int results) {
  Matrix identity(results, std::vector<double>(results));
  for (int i = 0; i < results; ++i) identity[i][i] = 1;
  ToomCook lone;
  lone.input = lone.result = identity;
  lone.weights = {{1}};
  return lone;
}

ToomCook ToomCook::strided(int results, int taps) {
  ToomCook both;
  both.result = Matrix(results);
  for (const int phase : {0, 1}) {
    const int own_taps = (taps + 1 - phase) / 2;
    const ToomCook own = own_taps == 1 ? untransformed(results) : ToomCook(results, own_taps);
    append_spread(both.input, own.input, phase, 2 * (results - 1) + taps);
    append_spread(both.weights, own.weights, phase, taps);
    for (int i = 0; i < results; ++i) std::ranges::copy(own.result[i], std::back_inserter(both.result[i]));
  }
  return both;
}

double ToomCook::error_gain() const {
  double most = 0;
  for (const std::vector<double>& to_result : result) {
    for (size_t value = 0; value < input.size(); ++value) {
      double variance = 0;
      for (size_t point = 0; point < input.size(); ++point) {
        const std::vector<double>& taps = weights[point];
        const double mean_square = std::inner_product(taps.begin(), taps.end(), taps.begin(), 0.0) / std::ssize(taps);
        variance += std::pow(to_result[point] * input[point][value], 2) * mean_square;
      }
      most = std::max(most, variance);
    }
  }
  return std::sqrt(most);
}

}  // namespace ferrule::cpu
