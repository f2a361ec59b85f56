// Compiled code against `loop::evaluate` and `Scalar::cast`, for every operation on every element type.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "base/float_format.h"
#include "harness.h"

namespace ferrule::codegen {
namespace {

using namespace loop;
using enum Operation;

constexpr double infinity = std::numeric_limits<double>::infinity();

std::vector<DType> number_types() {
  std::vector<DType> types;
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) types.push_back(static_cast<DType>(i));
  return types;
}

Column every_value(DType dtype) {
  Column values;
  for (uint64_t bits = 0; bits < uint64_t{1} << bits_of(dtype); ++bits)
    values.push_back(Scalar::from_bits(dtype, bits));
  return values;
}

Column edge_values(DType dtype) {
  if (bits_of(dtype) <= 4) return every_value(dtype);
  Column values;
  if (is_float(dtype)) {
    const FloatFormat format = format_of(dtype);
    for (const double x :
         {0.0, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.3, 100.0, 1e9, format.decode(1), format.largest(), infinity}) {
      values.insert(values.end(), {Scalar::of_real(dtype, x), Scalar::of_real(dtype, -x)});
    }
    values.push_back(Scalar::of_real(dtype, std::nan("")));
    return values;
  }
  const int64_t width = bits_of(dtype);
  const uint64_t top = uint64_t{1} << (width - 1);
  for (const uint64_t x :
       std::vector<uint64_t>{0, 1, 2, 3, 7, 100, uint64_t(width - 1), uint64_t(width), top - 1, top}) {
    values.insert(values.end(), {Scalar::from_bits(dtype, x), Scalar::from_bits(dtype, -x)});
  }
  return values;
}

/// The values at which some cast changes its result, and their neighbours.
Column cast_inputs(DType dtype) {
  if (bits_of(dtype) <= 8) return every_value(dtype);
  std::vector<double> steps = {0x1.002p0, 0x1.006p0, 0x1.01p0, 0x1.03p0, 0x1.01p30, 0x1.000001p62, 0x1p-25,
                               0x3p-25,   0x1p-134,  0x3p-134, 65504,    65520,     0x1.ffp127};
  for (int exponent = 0; exponent <= 64; ++exponent) steps.push_back(std::ldexp(1.0, exponent));
  for (const DType small : number_types()) {
    if (!is_float(small) || bits_of(small) > 8) continue;
    const FloatFormat format = format_of(small);
    for (uint64_t bits = 0; bits <= format.largest_bits(); ++bits) {
      const double gap = format.decode(bits | 1) - format.decode(bits & ~1);
      steps.insert(steps.end(), {format.decode(bits) + gap / 2, format.decode(bits) * 1.5});
      if (bits > 0) steps.push_back((format.decode(bits) + format.decode(bits - 1)) / 2);
    }
  }
  Column values = edge_values(dtype);
  for (const double step : steps) {
    for (const Scalar x : {Scalar::of_real(dtype, step), Scalar::of_real(dtype, -step)}) {
      for (const int offset : {-1, 0, 1}) values.push_back(Scalar::from_bits(dtype, x.bits() + offset));
    }
  }
  return values;
}

std::vector<Operation> operations_on(DType dtype) {
  if (dtype == DType::Bool) return {Not, And, Or, Xor, Min, Max, Equal, NotEqual, Less, LessEqual};
  std::vector operations = {Neg, Abs, Add,   Sub,      Mul,  TruncMod,  Pow,
                            Min, Max, Equal, NotEqual, Less, LessEqual, MultiplyAdd};
  if (is_integer(dtype)) {
    operations.insert(operations.end(), {Not, FloorDiv, FloorMod, TruncDiv, And, Or, Xor, ShiftLeft, ShiftRight});
    return operations;
  }
  // The narrow floats all take one route to the transcendental functions, so they need not try each.
  const Operation last = is_narrow_float(dtype) ? Exp : Atanh;
  for (int i = static_cast<int>(Floor); i <= static_cast<int>(last); ++i)
    operations.push_back(static_cast<Operation>(i));
  operations.push_back(Div);
  return operations;
}

bool is_nan(Scalar x) { return std::isnan(x.real()); }
bool identical(Scalar a, Scalar b) { return a == b || (is_nan(a) && is_nan(b)); }
std::string text_of(Scalar x) { return fmt::format("{} ({:#x})", x.real(), x.bits()); }

bool acceptable(Operation operation, std::span<const Scalar> operands, Scalar actual, const Target& target) {
  Scalar expected = evaluate(operation, operands);
  const DType dtype = expected.dtype();
  if (operation == MultiplyAdd && is_float(dtype) && !target.has_fma) {
    const DType wide = dtype == DType::F64 ? dtype : DType::F32;
    const Scalar product = evaluate(Mul, std::array{operands[0].cast(wide), operands[1].cast(wide)});
    expected = evaluate(Add, std::array{product, operands[2].cast(wide)}).cast(dtype);
  }
  if (identical(actual, expected)) return true;
  if (operation == Min || operation == Max) return actual.real() == 0 && expected.real() == 0;  // Either zero will do.
  // These are polynomials in float64 too, so their last place need not be the C library's.
  if (dtype == DType::F64 && (operation == Exp || operation == Log || operation == Tanh || operation == Sigmoid)) {
    return std::isfinite(expected.real()) && std::abs(static_cast<int64_t>(actual.bits() - expected.bits())) <= 2;
  }
  if (!is_transcendental(operation) || !is_float(dtype) || dtype == DType::F64) return false;

  // These are computed in float32 to within four units in the last place, and then rounded to the element type.
  const Scalar exact =
      evaluate(operation, std::array{operands.front().cast(DType::F32), operands.back().cast(DType::F32)});
  const auto rounds_to_actual = [&](int units) {
    return Scalar::from_bits(DType::F32, exact.bits() + units).cast(dtype) == actual;
  };
  return std::isfinite(exact.real()) && std::ranges::any_of(std::views::iota(-4, 5), rounds_to_actual);
}

/// Runs on this machine where it can. For the other targets, it checks that the code links.
void check_everywhere(const std::vector<Column>& inputs, Formulas formulas,
                      FunctionRef<void(const std::vector<Column>&, const Target&)> check) {
  std::vector<DType> types;
  for (const Column& input : inputs) types.push_back(input.front().dtype());
  for (const Target& target : all_targets()) {
    for (const auto& [lanes, is_cold] : {std::pair{1, false}, {1, true}, {target.vector_bytes / 4, false}}) {
      SCOPED_TRACE(fmt::format("{}, {} lanes, cold: {}", target.name, lanes, is_cold));
      const Mapping mapping(types, lanes, formulas, is_cold);
      if (can_run(target)) {
        check(mapping.run(inputs, target), target);
      } else {
        EXPECT_TRUE(compile(mapping.module(), target, {.verify = true}).starts_with("\177ELF"));
      }
    }
  }
}

class ElementType : public testing::TestWithParam<DType> {};

TEST_P(ElementType, Operations) {
  const std::vector<Operation> operations = operations_on(GetParam());
  const Column values = edge_values(GetParam());
  std::vector<Column> inputs(3);
  for (size_t i = 0; i < values.size() * values.size(); ++i) {
    inputs[0].push_back(values[i / values.size()]);
    inputs[1].push_back(values[i % values.size()]);
    inputs[2].push_back(values[i / 3 % values.size()]);
  }
  const auto formulas = [&](const std::vector<Expr>& x) {
    std::vector<Expr> results;
    for (const Operation operation : operations)
      results.push_back(loop::apply(operation, {x.begin(), x.begin() + arity_of(operation)}));
    return results;
  };
  check_everywhere(inputs, formulas, [&](const std::vector<Column>& outputs, const Target& target) {
    for (size_t k = 0; k < operations.size(); ++k) {
      for (size_t i = 0; i < outputs[k].size(); ++i) {
        const std::array row = {inputs[0][i], inputs[1][i], inputs[2][i]};
        const auto operands = std::span(row).first(arity_of(operations[k]));
        if (acceptable(operations[k], operands, outputs[k][i], target)) continue;
        ADD_FAILURE() << name_of(operations[k]) << " of " << text_of(row[0]) << ", " << text_of(row[1]) << " gave "
                      << text_of(outputs[k][i]) << ", not " << text_of(evaluate(operations[k], operands));
        break;
      }
    }
  });
}

TEST_P(ElementType, Casts) {
  const Column values = cast_inputs(GetParam());
  const auto formulas = [](const std::vector<Expr>& x) {
    std::vector<Expr> results;
    for (const DType dtype : number_types()) results.push_back(cast(dtype, x[0]));
    return results;
  };
  check_everywhere({values}, formulas, [&](const std::vector<Column>& outputs, const Target&) {
    for (const Column& output : outputs) {
      for (size_t i = 0; i < values.size(); ++i) {
        const Scalar expected = values[i].cast(output[i].dtype());
        if (identical(output[i], expected)) continue;
        ADD_FAILURE() << text_of(values[i]) << " to " << name_of(expected.dtype()) << " gave " << text_of(output[i])
                      << ", not " << text_of(expected);
        break;
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Every, ElementType, testing::ValuesIn(number_types()),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST(Operations, EveryHalfWidensExactly) {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    const Column values = every_value(dtype);
    const auto widen = [](const std::vector<Expr>& x) { return std::vector{cast(DType::F32, x[0])}; };
    check_everywhere({values}, widen, [&](const std::vector<Column>& outputs, const Target&) {
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_TRUE(identical(outputs[0][i], values[i].cast(DType::F32))) << text_of(values[i]);
      }
    });
  }
}

// A constant second operand takes shortcuts: no guard on a divisor or a shift, and a short form of min, max and pow.
TEST(Operations, WithAConstantOperand) {
  const std::vector integer_operations = {FloorDiv, FloorMod, TruncDiv, TruncMod, ShiftLeft, ShiftRight, Pow};
  const std::vector float_operations = {Min, Max, Pow};
  for (const DType dtype : {DType::I8, DType::I32, DType::U32, DType::I64, DType::F32}) {
    std::vector<std::pair<Operation, Scalar>> cases;
    for (const Operation operation : is_float(dtype) ? float_operations : integer_operations) {
      for (const double c : {0.0, 0.5, 1.0, 2.0, 3.0, 8.0, 70.0, -1.0, -4.0, std::nan("")}) {
        if (is_float(dtype) || c == std::trunc(c)) cases.emplace_back(operation, Scalar::of_real(dtype, c));
      }
    }
    const auto formulas = [&](const std::vector<Expr>& x) {
      std::vector<Expr> results;
      for (const auto& [operation, c] : cases) results.push_back(loop::apply(operation, {x[0], c}));
      return results;
    };
    const Column values = edge_values(dtype);
    check_everywhere({values}, formulas, [&](const std::vector<Column>& outputs, const Target& target) {
      for (size_t k = 0; k < cases.size(); ++k) {
        const auto [operation, c] = cases[k];
        for (size_t i = 0; i < values.size(); ++i) {
          ASSERT_TRUE(acceptable(operation, std::array{values[i], c}, outputs[k][i], target))
              << name_of(operation) << " of " << text_of(values[i]) << ", " << text_of(c);
        }
      }
    });
  }
}

}  // namespace
}  // namespace ferrule::codegen
