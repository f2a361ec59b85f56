// The accuracy of the float32 functions that are expanded into arithmetic.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "harness.h"

namespace ferrule::codegen {
namespace {

using namespace loop;
using enum Operation;

Scalar single(double value) { return Scalar::of_real(DType::F32, value); }

/// Half of them spread over all bit patterns, and half evenly over the range where the function is of interest.
Column samples(double reach, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> uniform(-reach, reach);
  Column values;
  for (int i = 0; i < 50'000; ++i) {
    values.push_back(Scalar::from_bits(DType::F32, random()));
    values.push_back(single(uniform(random)));
  }
  return values;
}

double error_in_last_places(double actual, double exact) {
  const double rounded = single(exact).real();
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) && std::isnan(actual) ? 0 : INFINITY;
  if (actual == rounded && (std::isinf(rounded) || rounded == 0)) return 0;
  return std::ldexp(std::abs(actual - exact), 23 - std::max(std::ilogb(exact), -126));
}

std::vector<Column> run(Operation operation, const std::vector<Column>& inputs, int lanes, const Target& target) {
  const auto formula = [&](const std::vector<Expr>& x) { return std::vector{loop::apply(operation, x)}; };
  return Mapping(std::vector(inputs.size(), DType::F32), lanes, formula).run(inputs, target);
}

void expect_accuracy(Operation operation, const std::vector<Column>& inputs, double last_places) {
  for (const Target& target : runnable_targets()) {
    const Column results = run(operation, inputs, target.vector_bytes / 4, target)[0];
    EXPECT_TRUE(results == run(operation, inputs, 1, target)[0]) << "scalar and vector results differ";
    double worst = 0;
    size_t worst_row = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      const std::array operands = {inputs.front()[i].cast(DType::F64), inputs.back()[i].cast(DType::F64)};
      const double error = error_in_last_places(results[i].real(), evaluate(operation, operands).real());
      if (error > worst) std::tie(worst, worst_row) = std::pair(error, i);
    }
    EXPECT_LE(worst, last_places) << target.name << " at " << inputs[0][worst_row].real();
  }
}

TEST(Maths, Exp) { expect_accuracy(Exp, {samples(110, 1)}, 1.5); }
TEST(Maths, Log) { expect_accuracy(Log, {samples(4, 1)}, 1.5); }
TEST(Maths, Erf) { expect_accuracy(Erf, {samples(4.5, 1)}, 4); }
TEST(Maths, Tanh) { expect_accuracy(Tanh, {samples(10, 1)}, 3); }
TEST(Maths, Sigmoid) { expect_accuracy(Sigmoid, {samples(110, 1)}, 3); }
TEST(Maths, Sin) { expect_accuracy(Sin, {samples(1e4, 1)}, 1); }
TEST(Maths, Cos) { expect_accuracy(Cos, {samples(1e4, 1)}, 1); }
TEST(Maths, Pow) { expect_accuracy(Pow, {samples(3, 1), samples(150, 2)}, 1); }

// GELU multiplies 1 + erf by its input, however large, and a masked softmax must give its padding no weight at all.
TEST(Maths, LimitsAreExact) {
  const Target host = target_named("host");
  const Column far = {single(-1e4), single(-200), single(200)};
  EXPECT_EQ(run(Erf, {far}, 4, host)[0], (Column{single(-1), single(-1), single(1)}));
  EXPECT_EQ(run(Tanh, {far}, 4, host)[0], (Column{single(-1), single(-1), single(1)}));
  EXPECT_EQ(run(Sigmoid, {far}, 4, host)[0], (Column{single(0), single(0), single(1)}));
  EXPECT_EQ(run(Exp, {far}, 4, host)[0], (Column{single(0), single(0), single(INFINITY)}));
}

TEST(Maths, AFarLaneDoesNotDisturbItsNeighbours) {
  const Column angles = {single(1), single(2), single(1e30)};
  const Target host = target_named("host");
  EXPECT_EQ(run(Sin, {angles}, 3, host), run(Sin, {angles}, 1, host));
}

TEST(Maths, WholePowersAreExact) {
  const std::vector<Column> inputs = {{single(3), single(-2), single(10), single(0.25)},
                                      {single(7), single(5), single(6), single(-1.5)}};
  EXPECT_EQ(run(Pow, inputs, 4, target_named("host"))[0], (Column{single(2187), single(-32), single(1e6), single(8)}));
}

}  // namespace
}  // namespace ferrule::codegen
