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

using Activation = Expr (*)(const Expr&);

/// Hands `compare` each input and result, on every target.
void expect_activation(Activation activation, const Column& inputs, FunctionRef<void(double, double)> compare) {
  const auto formula = [&](const std::vector<Expr>& x) { return std::vector{activation(x[0])}; };
  for (const Target& target : runnable_targets()) {
    const Column results = Mapping({DType::F32}, target.vector_bytes / 4, formula).run({inputs}, target)[0];
    EXPECT_TRUE(results == Mapping({DType::F32}, 1, formula).run({inputs}, target)[0]);
    for (size_t i = 0; i < inputs.size(); ++i) compare(inputs[i].real(), results[i].real());
  }
}

Column with_limits(Column values) {
  for (const double limit : {0.0, 1e4, 3e38, double{INFINITY}, double{NAN}})
    values.insert(values.end(), {single(limit), single(-limit)});
  return values;
}

TEST(Maths, Silu) {
  const Activation silu = [](const Expr& x) { return x * loop::apply(Sigmoid, {x}); };
  expect_activation(silu, with_limits(samples(110, 1)), [](double x, double y) {
    const double exact = x / (1 + std::exp(-x));
    const bool sigmoid_underflows = x < -87.3 && std::isfinite(x);
    ASSERT_TRUE(sigmoid_underflows ? y <= 0 && y > -2e-36 : error_in_last_places(y, exact) <= 4) << x;
  });
}

TEST(Maths, OnePlusErf) {
  const Activation one_plus_erf = [](const Expr& x) { return loop::apply(Erf, {x}) + 1.0; };
  expect_activation(one_plus_erf, with_limits(samples(4.5, 1)), [](double x, double y) {
    const double allowed = std::abs(x) >= 4 ? 0 : 0x1p-22;
    ASSERT_TRUE(std::isnan(x) ? std::isnan(y) : std::abs(y - (1 + single(std::erf(x)).real())) <= allowed) << x;
  });
}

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
