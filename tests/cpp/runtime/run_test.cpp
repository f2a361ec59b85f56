#include "runtime/execution/run.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

namespace ferrule::runtime {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

auto fails_with(const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); }

Tensor integers(const std::vector<int64_t>& values) { return Tensor::of_integers(values); }

abi::Status serve(abi::Context* context, std::string_view name, const std::vector<int64_t>& arguments,
                  int64_t& result) {
  const auto number = std::ranges::find(abi::service_names, name) - abi::service_names.begin();
  return context->services[number](context, arguments.data(), std::ssize(arguments), &result);
}

/// What the compiler would generate for `y = 2 * x`, were negative elements an error.
abi::Status double_elements(abi::Context* context, const int64_t* inputs, const void* const* /*weights*/) {
  std::array<int64_t, 2> addresses{inputs[0]};
  serve(context, "enter_step", {0}, addresses[1]);
  const std::vector<int64_t> output{0, static_cast<int64_t>(DType::I64), inputs[1]};
  if (const abi::Status status = serve(context, "make_output", output, addresses[1])) return status;
  const abi::Task task = [](abi::Context* context, const void* closure, int64_t begin, int64_t end) {
    const auto [x, y] = *static_cast<const std::array<int64_t*, 2>*>(closure);
    for (int64_t i = begin; i < end; ++i) {
      if (x[i] < 0) return context->fail(context, FERRULE_INPUT_ERROR, "{} is negative", &x[i], 1);
      y[i] = 2 * x[i];
    }
    return 0;
  };
  return context->parallel_for(context, task, addresses.data(), inputs[1]);
}

runtime::SharedState shared;
const Description doubling{.inputs = {{"x"}},
                           .arguments = {0},
                           .outputs = {{"y"}},
                           .nodes = {{"twice", "Mul"}},
                           .steps = {{"elementwise", {0}}}};

Tensor doubled(runtime::Run& run, const Tensor& x, Profile* profile = nullptr) {
  const ffi::Any input = x;
  return run.execute(double_elements, {&input, 1}, nullptr, {.profile = profile})[0].tensor();
}

TEST(Run, NamesTheFailingNodeAndWorksAgain) {
  runtime::Run run(doubling, shared, 3);
  EXPECT_THAT([&] { doubled(run, integers({1, 2, 3, -4})); }, fails_with("Mul \"twice\": -4 is negative"));
  EXPECT_EQ(doubled(run, integers({1, 2, 3, 4})), integers({2, 4, 6, 8}));
}

TEST(Run, RecordsItsSteps) {
  runtime::Run run(doubling, shared, 1);
  Profile profile;
  doubled(run, integers({1}), &profile);
  doubled(run, integers({1}), &profile);
  ASSERT_EQ(profile.size(), 1);
  EXPECT_EQ(profile[0].step, 0);
  EXPECT_GT(profile[0].seconds(), 0);
}

TEST(Run, RefusesASizeThatOverflows) {
  const abi::Entry entry = [](abi::Context* context, const int64_t*, const void* const*) {
    int64_t address = 0;
    return serve(context, "reserve", {0, static_cast<int64_t>(DType::F32), INT64_MAX, 4}, address);
  };
  EXPECT_THAT([&] { runtime::Run(Description(), shared, 1).execute(entry, {}, nullptr); },
              fails_with("past the limit"));
}

TEST(Arena, KeepsAnAlignedBlockUntilItMustGrow) {
  Arena arena;
  std::byte* first = arena.slot(0).reserve(1000);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first) % buffer_alignment, 0);
  EXPECT_NE(arena.slot(9).reserve(0), nullptr);
  EXPECT_EQ(arena.slot(0).reserve(10), first);
  EXPECT_EQ(arena.slot(0).reserve(1000), first);
}

TEST(Arena, SettlesIntoOnePieceAndStaysThere) {
  Arena arena;
  const auto reserve = [&](size_t slot, size_t bytes) { return arena.slot(slot).reserve(bytes); };
  reserve(0, 1 << 20);
  reserve(2, 100);
  arena.settle();
  std::byte* first = reserve(0, 1 << 20);
  EXPECT_EQ(reserve(2, 100), first + (1 << 20) + runtime::spare_bytes);
  arena.settle();
  EXPECT_EQ(reserve(0, 1 << 20), first);
  std::fill_n(reserve(2, 3 << 20), 3 << 20, std::byte{1});
  arena.settle();
  std::fill_n(reserve(2, 3 << 20), 3 << 20, std::byte{2});
}

TEST(Inputs, AreCheckedAgainstTheirPorts) {
  const std::array ports{Port{"ids", DType::I64, {{Axis{.name = "batch"}, Axis::fixed(2)}}}};
  const auto check = [&](ffi::Any value) { return [&ports, value]() mutable { conform_inputs(ports, {&value, 1}); }; };
  EXPECT_NO_THROW(check(Tensor::allocate(DType::I64, {0, 2}))());
  EXPECT_THROW(check({})(), Error);
  EXPECT_THAT([&] { check(integers({1, 2}))(); }, fails_with("expected int64[batch, 2], got int64[2]: the rank is 1"));
  EXPECT_THAT([&] { check(Tensor::allocate(DType::I64, {1, 3}))(); }, fails_with("axis 1 has size 3, not 2"));
  EXPECT_THAT([&] { find_input(ports, "id"); }, fails_with("did you mean \"ids\"?"));
}

TEST(Inputs, AreConvertedOnlyWhereNothingIsLost) {
  const auto real = [](double value) { return Tensor::filled({1}, Scalar::of_real(DType::F64, value)); };
  EXPECT_EQ(convert_exactly(integers({-128, 127}), DType::I8)->at(0).integer(), -128);
  EXPECT_TRUE(convert_exactly(real(0.5), DType::F16));
  EXPECT_TRUE(convert_exactly(real(NAN), DType::F32));
  EXPECT_FALSE(convert_exactly(real(0.1), DType::F32));
  EXPECT_FALSE(convert_exactly(real(NAN), DType::I32));
  EXPECT_FALSE(convert_exactly(integers({-1}), DType::U64));
  EXPECT_FALSE(convert_exactly(integers({2}), DType::Bool));
  EXPECT_FALSE(convert_exactly(integers({INT64_MAX}), DType::F64));
  EXPECT_FALSE(convert_exactly(integers({1}), DType::String));
}

}  // namespace
}  // namespace ferrule::runtime
