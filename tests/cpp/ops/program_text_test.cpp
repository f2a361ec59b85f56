#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "graph/compare.h"
#include "graph/define_op.h"
#include "graph/text/text.h"
#include "graph/verify.h"
#include "ops/elementwise.h"
#include "ops/ops.h"
#include "ops/sources.h"

namespace ferrule {
namespace {

using testing::HasSubstr;

/// Has regions, several results, and the kinds of field that are rare among the built-in operators.
struct Wrapper {
  static constexpr std::string_view name = "with";
  std::vector<TensorType> results;
  double rate = 1;
  bool flag = false;
  std::string label;
  static constexpr auto fields = std::tuple{field("results", &Wrapper::results), field("lambda", &Wrapper::rate),
                                            field("flag", &Wrapper::flag), field("label", &Wrapper::label)};

  std::vector<TensorType> infer(Inference& /*inference*/, std::span<const TensorType> /*inputs*/) const {
    return results;
  }
};

Program parse(std::string_view text) {
  OpTable table = ops::builtin_ops();
  add_ops<Wrapper>(table);
  return parse_program(text, table);
}

std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

void expect_round_trip(const Program& program) {
  const std::string text = to_text(program);
  const Program again = parse(text);
  EXPECT_EQ(to_text(again), text);
  EXPECT_EQ(structural_difference(program, again), std::nullopt) << text;
}

constexpr std::string_view every_feature = R"(batch_size = symbol(min=1, max=64, typical=8, named="batch size")
k = symbol(min=None, max=None)
n = symbol()

def main(input_1: named("input.1", f32[batch_size, n]), count: i64[1]):
    read_sizes(count, [k])
    _1 = constant(f32(0.5))
    half_: f32[batch_size, n] = mul(input_1, _1, named="/half\xff", origin=[1, 0])
    def region(row: f32[n]):
        sum: f32[batch_size, n] = add(half_, row)
        return sum, row
    a, _2 = with_(half_, region, results=[f32[batch_size, (n + 1) // 2], bool[()]], lambda_=-inf, flag=True, label="é\"\n")
    _3: bool[()] = not_(_2)
    total: f32[batch_size, 1] = reduce(a, combine=add, axes=[1])
    _4: i64[max(k, 0)] = iota(count=max(k, 0))
    _5: f32[1] = sizes(values=[cast("float32", n) * float32(0.1)], shape=[1])
    return {"a": a, "if": _3, "again": a, "input": input_1}

metadata = {
    "author": "a # b",
}

sources = [
    ("scale", "Mul"),  # 0
    ("", "Div"),  # 1
]
)";

TEST(ProgramText, PrintsWhatItParsed) {
  const Program program = parse(every_feature);
  EXPECT_EQ(to_text(program), every_feature);
  EXPECT_EQ(program.inputs()[0].name(), "input.1");
  expect_round_trip(program);
}

TEST(ProgramText, ReadsHandWrittenForms) {
  const Program program = parse(
      "\xef\xbb\xbf# A comment\r\ndef f(x: f32[n, 4],\r\n      y: float32):\r\n\t'''Doc\r\nstring'''\r\n\r\n"
      "\tz = reduce(min(x, f32([1, 2, 3, 4e0])), max, \\\r\n [1])  # another\r\n\treturn z, iota(min(n, 1_000)),");
  EXPECT_EQ(to_text(program), R"(n = symbol()

def main(x: f32[n, 4], y: f32[()]):
    _1 = constant(f32([1.0, 2.0, 3.0, 4.0]))
    _2: f32[n, 4] = min(x, _1)
    z: f32[n, 1] = reduce(_2, combine=max, axes=[1])
    _3: i64[min(n, 1000)] = iota(count=min(n, 1000))
    return {"z": z, "output": _3}
)");
}

TEST(ProgramText, ReadsTheExampleInTheManual) {
  std::string page;
  ASSERT_TRUE(std::getline(std::ifstream("docs/program-text.md"), page, '\0'));
  const size_t start = page.find("```python") + 9;
  const Program program = parse(page.substr(start, page.find("```", start) - start));
  EXPECT_EQ(to_string(program.outputs()[0].type()), "f32[n * 3]");
}

TEST(ProgramText, KeepsEveryBitOfEveryConstant) {
  std::mt19937_64 random(5);
  GraphBuilder graph;
  for (int dtype = 0; dtype <= static_cast<int>(DType::F64); ++dtype) {
    for (int round = 0; round < 60; ++round) {
      const std::vector<std::vector<int64_t>> shapes{{}, {0}, {2, 0}, {5}, {2, 3}, {40}};
      const Tensor tensor = Tensor::allocate(static_cast<DType>(dtype), shapes[round % shapes.size()]);
      for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::from_bits(tensor.dtype(), random()));
      ops::constant(graph, tensor);
    }
  }
  ops::constant(graph, Tensor::of_integers(std::array{lowest_integer(DType::I64), highest_integer(DType::I64)}));
  ops::constant(graph, Tensor::of_strings({2, 1}, {std::string("\0001", 2), "\xed\xa0\x80\r'"}));
  for (const double special : {-0.0, 5e-324, -HUGE_VAL, double{NAN}, -double{NAN}})
    ops::scalar(graph, DType::F64, special);
  const Program program = graph.finish({}, {});
  expect_round_trip(program);
  EXPECT_THAT(error_of([&] { parse(to_text(program, {.elide_constants = true})); }), HasSubstr("were left out"));
}

TEST(ProgramText, KeepsAwkwardNames) {
  GraphBuilder graph;
  const Shape shape{loop::size_variable("?"), loop::size_variable("?"), loop::size_variable(""),
                    loop::size_variable("nan")};
  Value value = graph.add_input("", {DType::F32, shape});
  for (const char* name :
       {"a.b", "a_b", "a_b_1", "_1", "_e1", "7", "def", "inf", "add", "f32", "region", "v", "名前", "\n#"}) {
    value = value + value;
    GraphBuilder::set_name(value, name);
  }
  Dim size = shape[0] * shape[1];
  for (int level = 0; level < 30; ++level)
    size = loop::select(size == shape[2], shape[3], loop::floor_div(size, 2) + size % 3);
  expect_round_trip(graph.finish({value, ops::iota(graph, size)}, {"", "\""}));
}

TEST(ProgramText, ErrorsSayWhereAndWhy) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"return tranpose(x, [1, 0])",
       "line 2, column 10: there is no operator named tranpose; did you mean \"transpose\""},
      {"return add(x, é)", "line 2, column 17: there is no value named é here"},
      {"return concat(x, x, axes=1)", "column 23: concat has no field named axes"},
      {"return concat(x, 0, axis=1)", "axis is given twice"},
      {"return transpose(x, [0, 0])", "column 10: transpose: "},
      {"return reshape(x, [m])", "there is no symbol named m"},
      {"y: f32[4] = exp(x)\n  return y", "the type of y is f32[n, 4]"},
      {"return u8([1, 256])", "column 17: 256 does not fit in uint8"},
      {"return f32([[1, 2], [3]])", "expected 2 items"},
      {"return f32[1000000, 1000000, 1000000](0)", "line 2, column 10: "},
      {"return f16[1](hex='00zz')", "is not a number"},
      {"return add(x, x", "line 2, column 13: this bracket is never closed"},
      {"return 'x", "this string is never closed"},
      {"x = exp(x)\n  return x", "x is defined twice"},
      {"y = exp(x)\n return y", "line 3, column 2: this line is not indented like"},
      {"exp(x)", "f must end in a return"},
      {"def r():\n    y = exp(x)\n    return y\n  with_(r)\n  return y", "there is no value named y here"},
      {"def r():\n    return with_(r)\n  return with_(r)", "already belongs to a node"},
      {"return exp(x, origin=[0])", "sources has no item 0"},
      {"return iota(k)\nk = symbol()", "iota: the symbol k is used before anything binds it"},
      {"return exp(x, named='x')", "two values are named \"x\""},
      {"return " + std::string(100'000, '(') + std::string(100'000, ')'), "nested more than 400 deep"},
      {"return iota(" + std::string(100'000, '-') + "n)", "nested more than 400 deep"},
  };
  for (const auto& [body, message] : cases) {
    const std::string text = "def f(x: f32[n, 4]):\n  " + body;
    EXPECT_THAT(error_of([&] { parse(text); }), HasSubstr(message));
  }
}

TEST(ProgramText, DamagedTextIsReadOrRefused) {
  std::mt19937 random(11);
  constexpr std::string_view replacements = "()[]{},:=-*\"\\\n _0159nkx.";
  for (int round = 0; round < 3000; ++round) {
    std::string text(every_feature);
    text.replace(random() % text.size(), random() % 6, random() % 2, replacements[random() % replacements.size()]);
    const std::string error = error_of([&] { expect_round_trip(parse(text)); });
    ASSERT_TRUE(error == "no error" || error.starts_with("line ")) << error << "\n" << text;
  }
}

TEST(Verify, RefusesAValueOutsideItsRegion) {
  GraphBuilder graph;
  const Value x = graph.add_input("x", {});
  Value inner;
  std::vector<Region> regions;
  regions.push_back(graph.build_region([&] { return Values{inner = x + x}; }));
  graph.add(Op::of(Wrapper{}), {}, std::move(regions));
  const Program program = graph.finish({-inner}, {"y"});
  EXPECT_EQ(error_of([&] { verify_program(program); }),
            "neg: value 1 is used before its definition or outside its region");
}

TEST(StructuralDifference, IgnoresNamesAndOrderOnly) {
  const Program original =
      parse("def f(x: f32[n, m]):\n a = exp(x)\n b = log(x)\n return reshape(sub(mul(a, a), b), [n * m])");
  const auto against = [&](const std::string& body) {
    return structural_difference(original, parse("def g(y: f32[p, q]):\n l = log(y)\n e = exp(y)\n " + body))
        .value_or("same");
  };
  EXPECT_EQ(against("return reshape(sub(mul(e, e), l), [q * p])"), "same");
  EXPECT_EQ(against("return reshape(sub(l, mul(e, e)), [q * p])"), "mul stands against log");
  EXPECT_EQ(against("return reshape(sub(mul(e, exp(y)), l), [q * p])"), "only one program shares a result of exp");
  EXPECT_EQ(against("return reshape(sub(mul(e, e), l), [q * q])"), "the field shape of reshape differs");
  EXPECT_EQ(against("neg(y)\n return reshape(sub(mul(e, e), l), [q * p])"), "the numbers of nodes differ: 5 and 6");
}

}  // namespace
}  // namespace ferrule
