#include <ferrule/cpp_api.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "base/near_matches.h"
#include "ffi/registry.h"

namespace {
thread_local int64_t allocations = 0;
}

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace ferrule::ffi {

struct Counter {
  int count = 0;
};

namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

auto fails_with(const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); }

int64_t add(int a, int b) { return a + b; }

TEST(Function, CarriesEveryKindOfValue) {
  const Function same = Function::packed([](Arguments arguments) { return arguments[0]; });
  const Tensor tensor = Tensor::of_integers(std::array<int64_t, 2>{4, 5});
  EXPECT_TRUE(same.call(Any()).is_none());
  EXPECT_TRUE(same.call<bool>(true));
  EXPECT_EQ(same.call<int64_t>(INT64_MIN), INT64_MIN);
  EXPECT_EQ(same.call<double>(0.25), 0.25);
  EXPECT_EQ(same.call<std::string>(std::string("a\0b", 3)).size(), 3);
  EXPECT_EQ(same.call<Tensor>(tensor).data(), tensor.data());
  EXPECT_THAT(same.call<std::vector<int>>(std::vector{1, 2}), ElementsAre(1, 2));
  EXPECT_EQ(same.call<std::optional<int>>(Any()), std::nullopt);
  EXPECT_EQ(same.call<Function>(Function::typed(add)).call<int>(2, 3), 5);
  EXPECT_EQ(same.call<Counter>(Counter{7}).count, 7);
}

TEST(Function, SharesAnObjectPassedByPointer) {
  const auto counter = std::make_shared<Counter>();
  Function::typed([](Counter& shared, std::string_view text) { shared.count += text.size(); }).call(counter, "abc");
  EXPECT_EQ(counter->count, 3);
}

TEST(Function, ChecksItsArguments) {
  const Function function = Function::typed(add);
  EXPECT_THAT([&] { function.call(1); }, fails_with("expected 2 arguments, got 1"));
  EXPECT_THAT([&] { function.call("one", 2.0); }, fails_with("argument 1: expected int, got string"));
  EXPECT_THAT([&] { function.call(1, int64_t{1} << 40); }, fails_with("argument 2: 1099511627776 is out of range"));
  EXPECT_THAT([&] { function.call(1, Counter()); }, fails_with("got ferrule::ffi::Counter"));
}

TEST(Function, CallsWithoutAllocating) {
  const Function function = Function::typed([](int a, const std::string& b) { return a + b.size(); });
  const Any text(std::string(100, 'x'));
  const int64_t before = allocations;
  const int result = function.call<int>(1, text);
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(result, 101);
}

TEST(CppWrapper, CallsWithoutAllocating) {
  const api::Value function = [](int a, double b, std::string_view c) { return a + b + c.size(); };
  const api::Value text = std::string(100, 'x');
  const int64_t before = allocations;
  const auto result = function(1, 0.5, text).as<double>();
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(result, 101.5);
}

TEST(CInterface, CarriesAnErrorsKindAndMessage) {
  const Function function = Function::typed([] { throw unsupported_error("not here"); });
  FerruleValue result;
  EXPECT_EQ(ferrule_call(function.value().raw(), nullptr, 0, &result), FERRULE_UNSUPPORTED_ERROR);
  EXPECT_EQ(Any::adopt(result).string(), "not here");
}

TEST(CInterface, RegistersAFunctionAndDeletesItsStateOnce) {
  int deletions = 0;
  const FerruleCallback first_size = [](void*, const FerruleValue* arguments, size_t, FerruleValue* result) {
    FerruleTensor tensor;
    if (ferrule_view_tensor(arguments[0], &tensor) == 0) return FerruleStatus{FERRULE_INPUT_ERROR};
    *result = {FERRULE_INT, {.integer = tensor.shape[0]}};
    return FerruleStatus{FERRULE_OK};
  };
  const FerruleDeleter count_deletion = [](void* state) { ++*static_cast<int*>(state); };
  FerruleValue function;
  FerruleValue result;
  ASSERT_EQ(ferrule_make_function(first_size, &deletions, count_deletion, &function), FERRULE_OK);
  ASSERT_EQ(ferrule_register_function("first_size", function, 0, &result), FERRULE_OK);
  ferrule_release(function);

  EXPECT_EQ(process_registry().get("first_size").call<int>(Tensor::allocate(DType::F32, {3, 2})), 3);
  EXPECT_THAT([] { process_registry().get("first_size").call(1); }, fails_with("failed with status 1"));
  EXPECT_EQ(deletions, 0);
  ASSERT_EQ(ferrule_remove_function("first_size", &result), FERRULE_OK);
  EXPECT_EQ(deletions, 1);
}

TEST(Registry, RefusesADuplicateUnlessOverriding) {
  Registry registry;
  registry.add("f", [] { return 1; });
  const Function first = registry.get("f");
  EXPECT_THAT([&] { registry.add("f", [] { return 2; }); }, fails_with("already registered"));
  EXPECT_EQ(registry.get("f").call<int>(), 1);

  registry.add("f", [] { return 3; }, Registry::IfPresent::Override);
  EXPECT_EQ(registry.get("f").call<int>(), 3);
  EXPECT_TRUE(registry.remove("f"));
  EXPECT_FALSE(registry.remove("f"));
  EXPECT_EQ(first.call<int>(), 1);
}

TEST(Registry, IsUnchangedByAFailedLookup) {
  Registry registry;
  registry.add("pass.fold", add);
  registry.add("importer.onnx", add);
  EXPECT_FALSE(registry.find("absent"));
  EXPECT_THAT([&] { registry.get("pass.flod"); }, fails_with("did you mean \"pass.fold\"?"));
  EXPECT_THAT(registry.names(), ElementsAre("importer.onnx", "pass.fold"));
  EXPECT_THAT(registry.names("pass."), ElementsAre("fold"));
}

TEST(Registry, LetsADeleterUseIt) {
  Registry registry;
  int deletions = 0;
  const auto watched = [&] {
    const std::shared_ptr<void> state(nullptr, [&](void*) { deletions += registry.find("other") ? 0 : 1; });
    return Function::typed([state] {});
  };
  registry.add("f", watched());
  registry.add("f", watched(), Registry::IfPresent::Override);
  registry.remove("f");
  EXPECT_EQ(deletions, 2);
}

TEST(Registry, ShowsOnlyWholeEntriesUnderThreads) {
  Registry registry;
  const auto churn = [&] {
    for (int i = 0; i < 2000; ++i) {
      registry.add("f", [text = std::string(50, 'x')] { return text.size(); }, Registry::IfPresent::Override);
      const Function found = registry.find("f");
      registry.remove("f");
      ASSERT_TRUE(!found || found.call<int>() == 50);
    }
  };
  const std::array threads{std::jthread(churn), std::jthread(churn), std::jthread(churn)};
}

TEST(NearMatches, OffersSlipsAndLongerNames) {
  const std::vector<std::string> names{"fold-constants", "fold-shapes", "decompose"};
  EXPECT_THAT(near_matches("Fold_Constant", names), ElementsAre("fold-constants"));
  EXPECT_THAT(near_matches("fold", names), ElementsAre("fold-shapes", "fold-constants"));
  EXPECT_EQ(did_you_mean("zebra", names), "");
}

}  // namespace
}  // namespace ferrule::ffi
