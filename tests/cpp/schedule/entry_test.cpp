#include <gtest/gtest.h>

#include <future>

#include <algorithm>
#include <map>
#include <random>

#include "graph/text/text.h"
#include "ops/ops.h"
#include "schedule/memory/memory_plan.h"
#include "schedule/schedule.h"

namespace ferrule {
namespace {

TensorType floats(const Dim& count) { return {DType::F32, simplified({count})}; }

TEST(MemoryPlan, NeverGivesOutASlotThatIsHeld) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the test must be repeatable.
  MemoryPlan plan;
  std::vector<MemoryPlan::Slot> holds;
  for (int step = 0; step < 5000; ++step) {
    const unsigned action = random() % 5;
    if (holds.empty() || (action < 2 && holds.size() < 8)) {
      const MemoryPlan::Slot slot = plan.acquire(floats(int64_t{1} << random() % 22));
      ASSERT_EQ(std::ranges::count(holds, slot), 0);
      holds.push_back(slot);
      continue;
    }
    std::swap(holds[random() % holds.size()], holds.back());
    if (action == 2 && holds.size() < 8) {
      plan.share(holds.back());
      holds.push_back(holds.back());
    } else {
      plan.release(holds.back());
      holds.pop_back();
    }
  }
  EXPECT_LE(plan.slot_count(), 40);
}

TEST(MemoryPlan, PrefersTheLatestSlotOfALikeSize) {
  MemoryPlan plan;
  const std::vector slots = {plan.acquire(floats(100'000)), plan.acquire(floats(100'000)), plan.acquire(floats(10)),
                             plan.acquire(floats(10'000'000))};
  for (const MemoryPlan::Slot slot : slots) plan.release(slot);
  EXPECT_EQ(plan.acquire(floats(60'000)), slots[1]);
  EXPECT_EQ(plan.acquire(floats(20)), slots[2]);
  EXPECT_EQ(plan.acquire(floats(20)), 4) << "a small value must not take a large slot";
}

TEST(MemoryPlan, ReservesOnlyWhatMayNotFit) {
  const Dim n = loop::size_variable("n");
  MemoryPlan plan;
  const MemoryPlan::Slot slot = plan.acquire(floats(n * 8));
  EXPECT_TRUE(plan.must_reserve(slot, floats(n * 8)));
  EXPECT_FALSE(plan.must_reserve(slot, floats(n * 3)));
  EXPECT_TRUE(plan.must_reserve(slot, floats(1))) << "n may be 0";
  plan.conditionally([&] {
    EXPECT_TRUE(plan.must_reserve(slot, floats(n * 9)));
    EXPECT_FALSE(plan.must_reserve(slot, floats(n * 9)));
  });
  EXPECT_TRUE(plan.must_reserve(slot, floats(n * 9)));
}

Schedule schedule_of(const std::string& text) {
  return schedule(parse_programs(text, ops::builtin_ops()).front().program, target_named("host"), {.fuse = false});
}

std::map<std::string, int> service_calls(const Schedule& schedule) {
  std::map<std::string, int> counts;
  for (const loop::Function& function : schedule.module.functions) {
    for (const loop::Stmt& stmt : function.body) {
      if (const auto* call = std::get_if<loop::CallService>(&stmt)) ++counts[call->service];
    }
  }
  return counts;
}

TEST(Entry, ALongChainTakesTwoSlotsOneKernelAndSmallFunctions) {
  std::string text = "def main(v0: f32[n, 64]):\n";
  for (int i = 0; i < 3000; ++i) text += fmt::format("    v{} = neg(v{})\n", i + 1, i);
  const Schedule chain = schedule_of(text + "    return v3000\n");
  EXPECT_EQ(service_calls(chain)["enter_step"], 3000);
  EXPECT_EQ(service_calls(chain)["reserve"], 3) << "the frame and two slots";
  EXPECT_EQ(std::ranges::count(chain.module.functions, false, &loop::Function::is_cold), 1);
  for (const loop::Function& function : chain.module.functions) EXPECT_LE(function.body.size(), 110);
}

TEST(Entry, CopiesOnlyOutputsThatAreInputsConstantsOrRepeated) {
  const Schedule in_place = schedule_of(R"(
def main(x: f32[n, 4]):
    return {"a": neg(x), "b": reshape(exp(x), [n * 4])}
)");
  EXPECT_EQ(service_calls(in_place)["copy"], 0);
  const Schedule copied = schedule_of(R"(
def main(x: f32[n, 4]):
    y = neg(x)
    return {"a": y, "b": y, "c": x, "d": constant(f32([1, 2]))}
)");
  EXPECT_EQ(service_calls(copied)["copy"], 3);
}

TEST(Entry, PacksAConstantOnce) {
  const Schedule twice = schedule_of(R"(
def main(x: f32[n, 64]):
    w = constant(f32[64, 64](2))
    return {"y": matmul(matmul(x, w), w)}
)");
  const std::vector<Tensor> weights = WeightTable(twice.weights).pack(1);
  ASSERT_EQ(weights.size(), 1);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(weights.front().data()) % buffer_alignment, 0);
}

TEST(WeightTable, PacksOnOtherThreadsWhileTheCallerDoesItsOwnWork) {
  std::promise<void> packed;
  WeightTable table;
  constexpr int64_t enough_for_a_thread = 4 << 20;
  table.add({Tensor::filled({1}, Scalar::of_integer(DType::U8, 1)), "slow", enough_for_a_thread,
             [&](const Tensor&, std::byte*) { packed.set_value(); }},
            Side::Host);
  table.add({Tensor::filled({1}, Scalar::of_integer(DType::U8, 2))}, Side::Host);
  const auto wait = [&] {
    EXPECT_EQ(packed.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
  };
  EXPECT_EQ(std::move(table).pack(2, wait).size(), 2);
}

}  // namespace
}  // namespace ferrule
