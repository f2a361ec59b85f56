#include "loop/builder.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "loop/interpreter.h"
#include "loop/printer.h"

namespace ferrule::loop {
namespace {

using enum DType;
using enum Operation;

Expr any(DType dtype, int lanes = 1) { return variable("x", {dtype, lanes}); }

std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Typing, IsTheSameOnBothSidesAndInComparisons) {
  const std::vector<std::tuple<Expr, Expr, Type>> cases{
      {any(F16), 2, F16},         {any(BF16), 0.5, BF16},    {any(U8), 255, U8},
      {any(I64), 0.5, F32},       {any(F64), 0.1, F64},      {any(I64), any(F16), F16},
      {any(I8), any(I32), I32},   {any(F32), any(F64), F64}, {any(F16), any(BF16), F32},
      {any(I32), any(U32), U32},  {any(Bool), 2, I32},       {any(F32, 8), any(I32), {F32, 8}},
      {any(I16, 4), 3, {I16, 4}},
  };
  for (const auto& [a, b, type] : cases) {
    for (const Expr& node : {a + b, b + a, a != b, b != a}) {
      if (node.constant()) continue;
      EXPECT_EQ(to_string(node.operand(0).type()), to_string(type)) << to_string(node);
      EXPECT_EQ(to_string(node.operand(1).type()), to_string(type)) << to_string(node);
    }
  }
}

TEST(Typing, LiteralsStayLiterals) {
  EXPECT_EQ((Expr(2) + 3).dtype(), I32);
  EXPECT_EQ((Expr(2) + 0.5).dtype(), F32);
  EXPECT_EQ((Expr(1 << 30) * 8).integer(), int64_t{1} << 33);
  EXPECT_EQ((any(F64) + Expr(1.0) / 3).operand(1).constant()->real(), 1.0 / 3);
  EXPECT_FALSE(cast(I32, 1)->is_literal);
}

TEST(Typing, Mistakes) {
  EXPECT_EQ(error_of([] { any(U8) + 256; }), "the literal 256 does not fit in uint8");
  EXPECT_EQ(error_of([] { 1e6 * any(F16); }), "the literal 1000000.0 does not fit in float16");
  EXPECT_EQ(error_of([] { any(F32, 4) + any(F32, 8); }), "float32x4 and float32x8 have different numbers of lanes");
  EXPECT_TRUE(error_of([] { any(I32) / 2; }).starts_with("div is not defined on int32\n help: use //"));
  EXPECT_EQ(error_of([] { any(I32) && true; }), "expected bool, but got int32");
  EXPECT_EQ(error_of([] { any(String) < any(String); }), "less is not defined on string");
}

TEST(Folding, LeavesFloatsAloneAndKeepsRamps) {
  const Expr x = any(F32);
  const Expr i = index_variable("i", 8);
  const std::vector<std::pair<Expr, std::string>> cases{
      {x + 0, "x + float32(0.0)"},
      {x * 0, "x * float32(0.0)"},
      {x * 1, "x"},
      {x == x, "x == x"},  // NOLINT(misc-redundant-expression)

      {i == i, "True"},  // NOLINT(misc-redundant-expression)
      {(ramp(0, 1, 4) + i * 4) + 8, "ramp(i * 4 + 8, 1, 4)"},
      {ramp(i, 1, 4) * 3 - ramp(i, 2, 4), "ramp(i * 3 - i, 1, 4)"},
      {splat(x, 4) * 2, "splat(x * float32(2.0), 4)"},
      {ramp(i, 1, 4) < 11, "splat(True, 4)"},
      {Buffer{variable("p", Handle)}.load(ramp(i, 1, 4), i < 8), "load(\"float32\", p, ramp(i, 1, 4))"},
      {cast(I32, ramp(cast(I8, 126), 1, 4)), "cast(\"int32\", ramp(int8(126), int8(1), 4))"},
  };
  for (const auto& [expr, text] : cases) EXPECT_EQ(to_string(expr), text);
}

TEST(Evaluate, EdgeCases) {
  const auto integers = [](Operation operation, DType dtype, int64_t a, int64_t b) {
    return evaluate(operation, std::array{Scalar::of_integer(dtype, a), Scalar::of_integer(dtype, b)}).integer();
  };
  const int64_t lowest = lowest_integer(I64);
  const std::vector<std::tuple<Operation, DType, int64_t, int64_t, int64_t>> cases{
      {Add, I8, 127, 1, -128},
      {FloorDiv, I32, -7, 2, -4},
      {FloorMod, I32, 7, -2, -1},
      {TruncMod, I32, -7, 2, -1},
      {FloorDiv, I64, lowest, -1, lowest},
      {FloorMod, I64, lowest, -1, 0},
      {TruncDiv, U8, 9, 0, 0},
      {Pow, I32, -1, -3, -1},
      {Pow, I32, 2, -1, 0},
      {ShiftLeft, U8, 1, 8, 0},
      {ShiftRight, I8, -4, 100, -1},
      {Less, U64, 1, -1, 1},
  };
  for (const auto& [operation, dtype, a, b, result] : cases)
    EXPECT_EQ(integers(operation, dtype, a, b), result) << name_of(operation);
  EXPECT_TRUE(std::isnan(min(constant(F32, 1), NAN).constant()->real()));
  EXPECT_EQ((constant(F16, 2048) + 1).constant()->real(), 2048);
  EXPECT_EQ(apply(Round, {2.5}).constant()->real(), 2);
}

/// Sums `count` floats, four at a time.
Function masked_sum() {
  const Buffer values{variable("values", Handle)};
  const Expr count = size_variable("count", {0, 100});
  Builder code;
  code.check(count > 0, ErrorKind::Input, "{} is not above {}", {count, 0});
  const Expr total = code.local("total", constant({F32, 4}, 0));
  code.range("i", 0, count, 4, [&](const Expr& i) {
    const Expr lanes = ramp(i, 1, 4);
    code.assign(total, total + values.load(lanes, lanes < count));
  });
  code.repeat("once", 1,
              [&](const Expr& i) { code.store(values, i, code.let("total", combine_lanes(SumLanes, total))); });
  return {"sum", {values.pointer, count}, code.finish()};
}

TEST(Interpreter, RunsVectorsMasksAndChecks) {
  std::vector<float> values{1, 2, 3, 4, 5, 6, 100};
  const auto run = [&](int64_t count) {
    interpret(masked_sum(), std::array{Scalar::from_bits(Handle, std::bit_cast<uint64_t>(values.data())),
                                       Scalar::of_integer(I64, count)});
  };
  run(6);
  EXPECT_EQ(values[0], 21);
  EXPECT_EQ(error_of([&] { run(0); }), "0 is not above 0");
}

TEST(Printer, WritesAWholeFunction) {
  EXPECT_EQ(to_string(masked_sum()), R"(@T.prim_func
def sum(values: T.handle, count: T.int64[0, 100]):
    T.check(0 < count, 1, "{} is not above {}", count, 0)
    total: T.float32x4 = T.splat(T.float32(0.0), 4)
    for i in range(0, count, 4):
        total = total + T.load("float32", values, T.ramp(i, 1, 4), T.ramp(i, 1, 4) < T.splat(count, 4))
    total_1: T.float32 = T.sum_lanes(total)
    T.store(values, 0, total_1)
)");
}

}  // namespace
}  // namespace ferrule::loop
