#include "loop/simplify.h"

#include <gtest/gtest.h>

#include <random>

#include "loop/arithmetic.h"
#include "loop/printer.h"
#include "loop/traverse.h"

namespace ferrule::loop {
namespace {

using enum Operation;

constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
constexpr int64_t highest = std::numeric_limits<int64_t>::max();

struct Simplify : testing::Test {
  const Expr n = size_variable("n");
  const Expr m = size_variable("m");
  const Expr s = size_variable("s");
  const Expr i = index_variable("i", m);
  const Expr j = index_variable("j", n);
  const Expr flat = index_variable("flat", n* m * 4);
  const Expr lane = index_variable("lane", 4);
  const Expr data = variable("data");

  using Cases = std::vector<std::pair<Expr, std::string>>;
  static void expect(const Cases& cases) {
    for (const auto& [expr, text] : cases) EXPECT_EQ(to_string(simplify(expr)), text) << to_string(expr);
  }
};

TEST_F(Simplify, Polynomials) {
  expect({{n * m - m * n, "0"},
          {(n + 1) * (n - 1), "n * n - 1"},
          {2 - (s + m) + s, "2 - m"},
          {3 + s * 2 + n, "n + s * 2 + 3"}});
  EXPECT_EQ(simplify(3).type(), Type(DType::I64));
}

TEST_F(Simplify, Division) {
  expect({
      {floor_div(n * 12 * 32, 32), "n * 12"},
      {floor_div(n + 2 - 3, 1) + 1, "n"},
      {floor_div(floor_div(n - 1, 2) + 1 - 1, 2) + 1, "(n + 3) // 4"},
      {floor_div(i * n + j, n), "i"},
      {(i * n + j) % n, "j"},
      {floor_div(i * (n + 1) + j, n + 1), "i"},
      {floor_div(i * n + j, n * s), "i // s"},
      {floor_div(i * 4 + lane, 8), "i // 2"},
      {(i * 4 + lane) % 8, "lane + i % 2 * 4"},
      {n % 8 % 4, "n % 4"},
      {floor_div(n, 3) * 3 + n % 3, "n"},
      {(floor_div(flat, n * 4) * n + floor_div(flat, 4) % n) * 4 + flat % 4, "flat"},
      {(floor_div(floor_div(flat, n), m) * m + floor_div(flat, n) % m) * n + flat % n, "flat"},
      {apply(TruncDiv, {n * 4, 2}), "n * 2"},
      {apply(TruncDiv, {n - 4, 2}), "trunc_div(n - 4, 2)"},
      {floor_div(n * m, n), "m * n // n"},  // It is 0 when n is.
  });
}

TEST_F(Simplify, MinimumAndMaximum) {
  expect({
      {min(min(s, 512), 512), "min(s, 512)"},
      {min(7, min(min(s, 512), n)), "min(min(n, s), 7)"},
      {min(n, n + 1), "n"},
      {max(min(s, 512), 0), "min(s, 512)"},
      {min(j, n - 1), "j"},
      {min(highest, n), "n"},
      {min(highest, n * m), "m * n"},
      {max(n + lowest, 0), "0"},
      {max(n * m + lowest, 0), "0"},
  });
}

TEST_F(Simplify, Choices) {
  expect({
      {select(n < 0, m, s), "s"},
      {select(n == 1, 1, n), "n"},
      {select(n != 1, n, 1), "n"},
      {select(n == -1, m, n), "n"},
      {select(n * m == -1, s, n), "n"},
      {select(n == 0, n, n), "n"},
      {select(s == 1, min(s, 512), s), "s"},
      {select(n == 1 || n == 2, min(n, 2), n), "n"},
      {select(n < m, n, m), "min(m, n)"},
      {select(n == 1, m, n), "select(n == 1, m, n)"},
  });
}

TEST_F(Simplify, Conditions) {
  for (const Expr& truth :
       {j < n, min(s, 512) <= s, i * n + j < n * m, n * m * s >= 0, floor_div(n, 2) * 2 <= n, n * 2 != m * 2 + 1,
        n == m || n != m, !(n < 3 && n > 5), min(n, 4) + 1 == min(n + 1, 5), flat % n < n}) {
    EXPECT_TRUE(can_prove(truth)) << to_string(truth);
  }
  for (const Expr& doubt :
       {j < m, n > 0, s % n<n, data + 1> data, max(data, 0) + 1 > 0, floor_div(data * 2, 2) == data}) {
    EXPECT_FALSE(can_prove(doubt)) << to_string(doubt);
  }
}

TEST_F(Simplify, ExactDivisionAndEstimates) {
  EXPECT_EQ(to_string(*divide_exactly(6 * n * m + 2 * n, 2 * n)), "m * 3 + 1");
  EXPECT_EQ(to_string(*divide_exactly(n * n - 1, n + 1)), "n - 1");
  EXPECT_FALSE(divide_exactly(n * 3, 2));
  EXPECT_FALSE(divide_exactly(n, 0));
  EXPECT_EQ(estimate(size_variable("k", {1, 100}, 10) * 3 + 1), 31);
}

TEST_F(Simplify, SharedPartsAreHandledOnce) {
  const auto tower = [&] {
    Expr x = n;
    for (int level = 0; level < 200; ++level) x = select(x == m, s, floor_div(x * (x + m + s), x + 3));
    return x;
  };
  EXPECT_TRUE(same(simplify(tower()), simplify(tower())));
  EXPECT_LT(compare(tower() + 1, tower() + 2), 0);
  EXPECT_LT(to_string(tower()).size(), 50'000);
  EXPECT_TRUE(substitute(tower(), {{n, 2}, {m, 3}, {s, 4}}).integer());
}

/// Builds random expressions with no folding, and evaluates them with none.
class RandomAlgebra : public Simplify {
 protected:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }

  Expr integer(int depth) {
    if (depth == 0 || pick(8) == 0) return leaf();
    const auto of = [&](Operation operation, const Expr& right) {
      return make_node(operation, DType::I64, {integer(depth - 1), right});
    };
    const int64_t kind = pick(8);
    if (kind < 3) return of(kind == 0 ? Sub : Add, integer(depth - 1));
    if (kind == 3) return of(Mul, integer(pick(2)));
    if (kind < 6)
      return of(std::array{FloorDiv, FloorDiv, FloorMod, FloorMod, TruncDiv, TruncMod}[pick(6)], integer(pick(2)));
    if (kind == 6) return of(pick(2) == 0 ? Min : Max, integer(depth - 1));
    return make_node(Select, DType::I64, {condition(depth - 1), integer(depth - 1), integer(depth - 1)});
  }

  Expr condition(int depth) {
    if (depth > 0 && pick(3) == 0) {
      const Expr both = make_node(pick(2) == 0 ? And : Or, DType::Bool, {condition(depth - 1), condition(depth - 1)});
      return pick(4) == 0 ? make_node(Not, DType::Bool, {both}) : both;
    }
    return make_node(std::array{Equal, NotEqual, Less, LessEqual}[pick(4)], DType::Bool,
                     {integer(depth), integer(pick(depth + 1))});
  }

  /// Sizes are zero only where no index ranges over them.
  void choose_values(const Expr& expr) {
    const bool has_flat = depends_on(expr, flat);
    const int64_t rows = pick(6) + (has_flat || depends_on(expr, i) ? 1 : 0);
    const int64_t columns = pick(6) + (has_flat || depends_on(expr, j) ? 1 : 0);
    const auto below = [&](int64_t extent) { return pick(std::max<int64_t>(extent, 1)); };
    values_ = {{m.get(), rows},
               {n.get(), columns},
               {s.get(), pick(20)},
               {i.get(), below(rows)},
               {j.get(), below(columns)},
               {flat.get(), below(rows * columns * 4)},
               {lane.get(), pick(4)},
               {data.get(), std::array<int64_t, 5>{lowest, highest, highest / 2 + 1, -1, 3}[pick(5)]}};
  }

  Scalar value_of(const Expr& expr) {
    if (expr.constant()) return *expr.constant();
    if (expr.operation() == Variable) return Scalar::of_integer(DType::I64, values_.at(expr.get()));
    std::vector<Scalar> operands;
    for (const Expr& operand : expr->operands) operands.push_back(value_of(operand));
    const Scalar value = evaluate(expr.operation(), operands);
    EXPECT_TRUE(expr->bounds.min <= value.integer() && value.integer() <= expr->bounds.max) << to_string(expr);
    return value;
  }

 private:
  Expr leaf() {
    if (pick(5) < 2) return integer_constant(DType::I64, std::array{-3, -1, 0, 1, 1, 2, 2, 3, 4, 4, 8, 12}[pick(12)]);
    return std::array{n, n, n, m, m, s, s, i, j, flat, lane, data}[pick(12)];
  }

  std::mt19937_64 random_{2024};
  std::map<const ExprNode*, int64_t> values_;
};

TEST_F(RandomAlgebra, KeepsValuesAndBoundsAndSettlesInOneGo) {
  for (int round = 0; round < 20'000 && !HasFailure(); ++round) {
    const Expr before = round % 3 == 0 ? condition(1 + pick(3)) : integer(1 + pick(4));
    const Expr after = simplify(before);
    EXPECT_TRUE(same(simplify(after), after)) << to_string(before) << "\n"
                                              << to_string(after) << "\n"
                                              << to_string(simplify(after));
    for (int trial = 0; trial < 4; ++trial) {
      choose_values(before);
      ASSERT_EQ(value_of(before).integer(), value_of(after).integer()) << to_string(before) << "\n" << to_string(after);
    }
  }
}

}  // namespace
}  // namespace ferrule::loop
