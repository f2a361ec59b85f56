#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <future>
#include <numeric>

#include "harness.h"
#include "loop/interpreter.h"
#include "loop/packed.h"

namespace ferrule::codegen {
namespace {

using namespace loop;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Target host = target_named("host");

Expr lanes_from(const Expr& base, int lanes, int64_t stride = 1) { return ramp(cast(DType::I64, base), stride, lanes); }

/// The function reads one buffer of noise and writes another, and takes `n`.
void expect_same_as_interpreter(DType dtype, int64_t n,
                                FunctionRef<void(Builder&, const Buffer&, const Buffer&, const Expr&)> body) {
  const Buffer in = buffer("in", dtype);
  const Buffer out = buffer("out", dtype);
  const Expr size = size_variable("n");
  const Function function = function_of({in.pointer, out.pointer, size}, [&](Builder& b) { body(b, in, out, size); });

  constexpr int elements = 256;
  std::vector<uint8_t> input(elements * bytes_of(dtype));
  for (int i = 0; i < elements; ++i) Scalar::of_integer(dtype, i * 37 % 11).store(&input[i * bytes_of(dtype)]);
  std::vector<uint8_t> expected(input.size(), 1);
  const auto address = [](void* data) { return Scalar::from_bits(DType::Handle, reinterpret_cast<uintptr_t>(data)); };
  interpret(function, std::array{address(input.data()), address(expected.data()), Scalar::of_integer(DType::I64, n)});

  for (const Target& target : all_targets()) {
    if (!can_run(target)) {
      EXPECT_NO_THROW(compile({{function}}, target, {.verify = true})) << target.name;
      continue;
    }
    for (const bool is_cold : {false, true}) {
      Module module = {{function}};
      module.functions[0].is_cold = is_cold;
      std::vector<uint8_t> actual(input.size(), 1);
      EXPECT_EQ(Loaded(module, target)(input.data(), actual.data(), n), 0);
      EXPECT_EQ(actual, expected) << name_of(dtype) << " on " << target.name << (is_cold ? ", cold" : "");
    }
  }
}

TEST(Memory, EveryKindOfIndex) {
  for (const DType dtype : {DType::Bool, DType::I4, DType::U8, DType::F16, DType::F32, DType::I64}) {
    expect_same_as_interpreter(dtype, 3, [](Builder& b, const Buffer& in, const Buffer& out, const Expr& n) {
      int64_t section = 0;
      for (const int lanes : {1, 5, 8}) {
        const Expr steps = lanes_from(0, lanes);
        for (const Expr& index : {steps + n, steps * n, 7 - steps, steps * steps % 11, splat(n, lanes)}) {
          const Buffer place = out.advanced(section++ * 8);
          b.store(place, index, in[index + 1]);
          b.store(place, index + 100, in.load(index, steps < n), steps + n != 4);
          b.store(place, index + 112, in.load(index, steps < 3), steps < 4);
          b.store(place, index + 124, in.load(index, steps != 1), steps != 2);
        }
      }
    });
  }
}

TEST(Memory, WhatIsMaskedOrNotChosenIsNotTouched) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  auto* pages = static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages + page, page, PROT_NONE);
  float* last_three = reinterpret_cast<float*>(pages + page) - 3;

  const Buffer data = buffer("data", DType::F32);
  const Expr n = size_variable("n");
  const Function function = function_of({data.pointer, n}, [&](Builder& b) {
    const Expr index = lanes_from(0, 8);
    const Expr beyond = if_then_else(n > 3, data[n], 10.0) + data.load(n, n > 3);
    b.prefetch(data, 4, 1);
    b.store(data, index, data.load(index, index < n) + beyond, index < n);
  });
  for (const Target& target : runnable_targets()) {
    std::iota(last_three, last_three + 3, 1.0F);
    Loaded({{function}}, target)(last_three, int64_t{3});
    EXPECT_THAT(std::vector(last_three, last_three + 3), ElementsAre(11, 12, 13));
  }
  munmap(pages, 2 * page);
}

TEST(Expressions, ShufflesAndLaneReductions) {
  for (const DType dtype : {DType::I8, DType::BF16, DType::F32}) {
    expect_same_as_interpreter(dtype, 0, [](Builder& b, const Buffer& in, const Buffer& out, const Expr&) {
      const Expr first = in[lanes_from(0, 8)];
      const Expr second = in[lanes_from(8, 8)];
      b.store(out, lanes_from(0, 4), shuffle({first, second}, {15, 0, 9, 9}));
      b.store(out, 4, shuffle({first, second}, {10}));
      b.store(out, lanes_from(5, 3), shuffle({in[1], in[2]}, {1, 0, 1}));
      b.store(out, 8, combine_lanes(Operation::SumLanes, first));
      b.store(out, 9, combine_lanes(Operation::MinLanes, second));
      b.store(out, 10, combine_lanes(Operation::MaxLanes, second));
    });
  }
}

TEST(Expressions, DotProductsAndRepacking) {
  using enum DType;
  expect_same_as_interpreter(I32, 0, [](Builder& b, const Buffer& in, const Buffer& out, const Expr&) {
    int64_t end = 0;
    for (const int lanes : {4, 8, 16}) {
      const auto keep = [&](const Expr& sum) {
        b.store(out, lanes_from(std::exchange(end, end + lanes), lanes), repack(I32, sum));
      };
      const Expr small = in[lanes_from(0, lanes)];
      const Expr x = (small + 1) * 0x7fb3ff4d;
      const Expr y = in[lanes_from(3, lanes)] * 0x2d81977f + 0x7f80807f;
      keep(dot_product(repack(U8, x), repack(I8, y), small));
      keep(dot_product(repack(I8, x), repack(I8, y), small));
      keep(dot_product(repack(U8, x), repack(I8, y), repack(I16, small)));
      keep(dot_product(repack(I16, x), repack(I16, y), small));
      // Whole numbers, so that no target rounds.
      const Expr halves = cast(BF16, in[lanes_from(5, 2 * lanes)] - 4);
      keep(dot_product(halves, cast(BF16, in[lanes_from(1, 2 * lanes)]), cast(F32, small)));
    }
  });
}

TEST(Expressions, PermutesWrapTheirIndices) {
  expect_same_as_interpreter(DType::I32, 0, [](Builder& b, const Buffer& in, const Buffer& out, const Expr&) {
    int64_t end = 0;
    for (const int lanes : {4, 8, 16}) {
      for (const int entries : {8, 16, 32, 64}) {
        const Expr index = ramp(in[1], -13, lanes) + in[lanes_from(0, lanes)];
        b.store(out, lanes_from(std::exchange(end, end + lanes), lanes), permute(ramp(in[2], 3, entries), index));
      }
    }
  });
}

TEST(Expressions, ASharedNodeFollowsBranchesAndAssignments) {
  expect_same_as_interpreter(DType::I64, 5, [](Builder& b, const Buffer& in, const Buffer& out, const Expr& n) {
    const Expr counter = b.local("counter", in[1]);
    const Expr shared = counter * in[n];
    b.store(out, 0, if_then_else(n > 9, shared + 1, if_then_else(n > 2, shared, n)) + shared);
    b.assign(counter, counter + 1);
    b.store(out, 1, shared);
  });
}

TEST(Statements, LoopsBranchesAndStackBuffers) {
  for (const int64_t size : {0, 1, 10}) {
    expect_same_as_interpreter(DType::I64, size, [](Builder& b, const Buffer& in, const Buffer& out, const Expr& n) {
      const Expr total = b.local("total", int64_t{1});
      b.range("i", 1, n, 4, [&](const Expr& i) {
        const Buffer copy = b.stack_buffer("copy", DType::I64, 16);
        b.repeat("j", n, [&](const Expr& j) { b.store(copy, j, in[i + j]); });
        b.when(copy[i] > 4, [&] { b.assign(total, total * 3); }, [&] { b.assign(total, total + copy[0]); });
      });
      b.repeat_while(total < 100, [&] { b.assign(total, total * 2); });
      b.store(out, 0, total);
    });
  }
}

TEST(Parallel, CapturesValuesOfEveryKind) {
  for (const int64_t size : {0, 1, 10}) {
    expect_same_as_interpreter(DType::F32, size, [](Builder& b, const Buffer& in, const Buffer& out, const Expr& n) {
      const Expr vector = b.let("vector", in[lanes_from(0, 16)]);
      const Expr mask = b.let("mask", vector > 3.0);
      const Expr scale = b.local("scale", in[1]);
      const Buffer alias = {b.let("alias", out.advanced(16).pointer), DType::F32};
      b.assign(scale, scale + 1.0);
      const Expr i = variable("i");
      const Block body = b.capture([&] {
        b.store(out, lanes_from(i * 16, 16), select(mask, vector * scale, cast(DType::F32, i)));
        b.store(out, i * 16, alias[i * 16 - 15]);
      });
      b.append(For{i, int64_t{2}, n + 2, 1, LoopKind::Parallel, body});
    });
  }
}

TEST(Parallel, OneIterationSkipsThePoolAndAFailureEndsTheLoop) {
  const Expr n = size_variable("n");
  const Function function = function_of({n}, [&](Builder& b) {
    b.parallel("i", n, [&](const Expr& i) { b.check(i != 7, ErrorKind::Input, "row {} of {} is 100% bad", {i, n}); });
  });
  Loaded loaded({{function}}, host);
  EXPECT_EQ(loaded(int64_t{1}), 0);
  EXPECT_EQ(loaded.context.tasks_run, 0);
  EXPECT_EQ(loaded(int64_t{12}), static_cast<int>(ErrorKind::Input));
  EXPECT_EQ(loaded.context.tasks_run, 2);
  EXPECT_EQ(loaded.context.message, "row {} of {} is 100% bad");
  EXPECT_THAT(loaded.context.values, ElementsAre(7, 12));
}

TEST(Parallel, OnlyPointersThatCannotOverlapStayExclusive) {
  const Buffer in = buffer("in", DType::F32);
  const Buffer out = buffer("out", DType::F32);
  const Function function = function_of({in.pointer, out.pointer}, [&](Builder& b) {
    const Buffer alias = {b.let("alias", out.advanced(64).pointer), DType::F32};
    b.parallel("i", 8, [&](const Expr& i) {
      const Expr value = b.let("value", in[i]);
      b.store(out, i, value + alias[i]);
    });
  });
  EXPECT_THAT(compile({{function}}, host, {.output = Output::LlvmIr}),
              HasSubstr(".range(ptr %0, ptr noalias %1, ptr %2, ptr %3, i64"));
}

/// A cold entry point that calls `count` functions, each of which adds its own number to a total.
Module module_of_calls(int count) {
  const Buffer total = buffer("total", DType::I64);
  Module module = {{function_of({total.pointer}, [&](Builder& b) {
    for (int i = 0; i < count; ++i) b.call(fmt::format("add_{}", i), {total.pointer, i});
  })}};
  module.functions[0].is_cold = true;
  for (int i = 0; i < count; ++i) {
    const Expr amount = variable("amount");
    module.functions.push_back(function_of({total.pointer, amount}, [&](Builder& b) {
      b.store(total, 0, total[0] + amount);
      b.check(total[0] < 10'000, ErrorKind::Model, "too much");
    }));
    module.functions.back().name = fmt::format("add_{}", i);
  }
  return module;
}

TEST(Calls, ReachAcrossUnitsAndStopAtAFailure) {
  Loaded loaded(module_of_calls(100), host);
  int64_t total = 0;
  EXPECT_EQ(loaded(&total), 0);
  EXPECT_EQ(total, 4950);
  total = 9995;
  EXPECT_EQ(loaded(&total), static_cast<int>(ErrorKind::Model));
  EXPECT_EQ(total, 10'001);
}

TEST(Calls, ServicesTakeIntegersAndAddresses) {
  const Buffer out = buffer("out", DType::I64);
  const Expr n = variable("n", DType::I32);
  const Function function = function_of({out.pointer, n}, [&](Builder& b) {
    const Expr sum = b.call_service("make_output", {n, 30});
    b.store({b.call_service("enter_step", {out.pointer, 8}, DType::Handle), DType::I64}, 0, sum);
  });
  Loaded loaded({{function}}, host);
  std::array<int64_t, 2> results = {};
  EXPECT_EQ(loaded(results.data(), -40), static_cast<int>(ErrorKind::Resource));
  EXPECT_THAT(results, ElementsAre(0, 0));
  EXPECT_EQ(loaded(results.data(), -10), 0);
  EXPECT_THAT(results, ElementsAre(0, 22));
}

TEST(Compile, GivesTheSameBytesOnAnyThreadsAndSideBySide) {
  const Module module = module_of_calls(100);
  const std::string expected = compile(module, host);
  std::vector<std::future<std::string>> results;
  for (const int threads : {1, 2, 5}) {
    results.push_back(
        std::async(std::launch::async, [&, threads] { return compile(module, host, {.threads = threads}); }));
  }
  for (std::future<std::string>& result : results) EXPECT_TRUE(result.get() == expected);
}

TEST(Compile, CarriesAnImageLargerThanAPipeHolds) {
  const std::string message(3 << 20, 'x');
  const Expr n = variable("n");
  Loaded loaded({{function_of({n}, [&](Builder& b) { b.check(n > 0, ErrorKind::Input, message); })}}, host);
  loaded(int64_t{0});
  EXPECT_TRUE(loaded.context.message == message);
}

TEST(Compile, ReportsFaultyModules) {
  const auto compiling = [](FunctionRef<void(Builder&)> body) {
    return [module = Module{{function_of({}, body)}}] { compile(module, host); };
  };
  EXPECT_THAT(compiling([](Builder& b) { b.call("absent", {}); }),
              ThrowsMessage<Error>("generating code for main: there is no function 'absent'"));
  EXPECT_THAT(compiling([](Builder& b) { b.call_service("absent", {}); }),
              ThrowsMessage<Error>(HasSubstr("no service 'absent'")));
  EXPECT_THAT(compiling([](Builder& b) { b.store(buffer("stray", DType::F32), 0, 1.0); }),
              ThrowsMessage<Error>(HasSubstr("'stray' is used where it is not defined")));
}

TEST(Compile, RefusesCodeThatNeedsASupportLibrary) {
  Target plain = target_named("x86-64-v2");  // Without SSE4.1, LLVM calls floorf.
  plain.cpu = "x86-64";
  plain.features = "";
  const auto floor = [](const std::vector<Expr>& x) { return std::vector{loop::apply(Operation::Floor, x)}; };
  EXPECT_THAT([&] { compile(Mapping({DType::F32}, 1, floor).module(), plain); },
              ThrowsMessage<Error>(HasSubstr("undefined symbol: floorf")));
  EXPECT_NO_THROW(compile(module_of_calls(1), host));
}

TEST(Targets, AreKnownByName) {
  EXPECT_TRUE(can_run(host));
  EXPECT_NE(can_run(target_named("armv8-a")), can_run(target_named("x86-64-v2")));
  EXPECT_THAT([] { target_named("z80"); }, ThrowsMessage<Error>(HasSubstr("choose one of host, x86-64-v2")));
}

}  // namespace
}  // namespace ferrule::codegen
