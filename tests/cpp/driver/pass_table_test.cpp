#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "driver/builtins.h"
#include "driver/pass_table.h"
#include "graph/compare.h"
#include "graph/rewrite.h"
#include "graph/text/text.h"
#include "ops/ops.h"
#include "passes/passes.h"

namespace ferrule::driver {
namespace {

using Names = std::vector<std::string>;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view network = R"(
sources = [("stem", "Conv"), ("norm", "Mul")]
def main(x: f32[n, 2, 6]):
    copy = identity(x)
    features = conv(copy, f32[3, 2, 2](0.5), strides=[1], dilations=[1], before=[0], after=[0], origin=[0])
    scaled = mul(features, f32([[1], [2], [3]]), origin=[1])
    same = mul(scaled, f32(1))
    two = add(f32(1), f32(1))
    y = softmax(pow(same, two), axis=2)
    return y
)";

Program parse(std::string_view text) { return parse_program(text, ops::builtin_ops()); }

const Node* find_node(const Program& program, std::string_view op) {
  const Node* found = nullptr;
  for_each_node(program.body(), [&](const Node& node) { found = node.op.name() == op ? &node : found; });
  return found;
}

class Runner : public testing::Test {
 protected:
  Program run(const Names& pipeline, const Names& fetch = {}, const Instruments& instruments = {.verify = true}) {
    Dump dump = Dump::none();
    const Options options{.fetch = fetch.empty() ? std::nullopt : std::optional(fetch), .target = "x86-64-v2"};
    return apply_passes(program, pipeline, options, dump, instruments);
  }

  ffi::Registry& registry = driver::registry();
  Program program = parse(network);
};

TEST_F(Runner, RefusesAnUnknownNameBeforeAnythingRuns) {
  int runs = 0;
  const Instruments count{.observe = [&](auto&&...) { ++runs; }};
  EXPECT_THAT([&] { run({"decompose", "fold-constant"}, {}, count); },
              ThrowsMessage<Error>(HasSubstr(R"(no pass named "fold-constant"; did you mean "fold-constants")")));
  EXPECT_EQ(runs, 0);
}

TEST_F(Runner, DisablesEveryRunOfAPass) {
  const Names passes{"fold-constants", "decompose", "fold-constants"};
  EXPECT_THAT(chosen_passes({.passes = passes, .disable_passes = {"fold-constants"}}), ElementsAre("decompose"));
  EXPECT_THAT([&] { chosen_passes({.disable_passes = {"decompos"}}); },
              ThrowsMessage<Error>(HasSubstr("\"decompose\"")));
}

Names planned(const Options& options) {
  Names names;
  for (const Pass& pass : plan_passes(options)) names.push_back(pass.name);
  return names;
}

TEST(Plan, OffersBackendsTheProgramBeforeItIsDecomposed) {
  const Options options{.passes = Names{"raise-softmax", "decompose", "fold-constants"}, .backends = {"any"}};
  EXPECT_THAT(planned(options),
              ElementsAre("raise-softmax", "fold-constants", "fold-batch-norm", "offload", "decompose",
                          "fold-constants", "decompose", "lower-precision", "state-factor-types"));
}

TEST(Plan, GivesTheScheduleOnlyPrimitives) {
  EXPECT_THAT(planned({.disable_passes = {"decompose"}}), testing::Contains("decompose"));
  Dump dump = Dump::none();
  const std::vector<Pass> lazy{{"remove-identities", Phase::Primitives}};
  EXPECT_THAT([&] { run_passes(parse(network), lazy, {{}, {}}, dump); },
              ThrowsMessage<Error>(HasSubstr("conv has no kernel of its own")));
}

TEST_F(Runner, FetchedValuesSurviveEveryPass) {
  const Names fetch{"same", "features", "copy", "two", "x", "y"};
  const Program fetched = with_outputs(program, fetch);
  const auto check = [&](std::string_view pass, const Program& result, double) {
    ASSERT_EQ(result.output_names(), fetch) << pass;
    for (size_t i = 0; i < fetch.size(); ++i) {
      EXPECT_TRUE(same(result.outputs()[i].type(), fetched.outputs()[i].type())) << pass << ": " << fetch[i];
    }
  };
  const Program result = run(chosen_passes({}), fetch, {true, check});
  EXPECT_EQ(find_node(result, "convolve")->inputs[1].constant().at(11).real(), 0.5);  // The scale stayed out of it.
}

TEST_F(Runner, DropsWhatIsNotFetched) {
  EXPECT_EQ(run({}, {"copy"}).body().nodes.size(), 1);
  EXPECT_THAT([&] { run({}, {"feature"}); }, ThrowsMessage<Error>(HasSubstr("did you mean \"features\"")));
}

TEST_F(Runner, APassCanBeCalledAsAPackedFunction) {
  const auto result = registry.get("pass.remove-identities").call<Program>(program, Names{"copy"}, Target());
  EXPECT_THAT(result.output_names(), ElementsAre("copy"));
  EXPECT_TRUE(result.body().nodes.empty());
}

TEST_F(Runner, GivesARegisteredPassTheFetchesAndTheTarget) {
  Names seen;
  registry.add("pass.look", [&](const Program& given, const Names& fetch, const Target& target) {
    seen = fetch;
    seen.push_back(target.name);
    return given;
  });
  run({"look"});
  EXPECT_THAT(seen, ElementsAre("y", "x86-64-v2"));
}

TEST_F(Runner, NamesThePassThatBreaksItsContract) {
  registry.add("pass.lose-output",
               [](const Program& given, const Names&, const Target&) { return with_outputs(given, Names{"copy"}); });
  registry.add("pass.return-number", [](const Program&, const Names&, const Target&) { return 1; });
  registry.add("pass.repeat-name", [](const Program&, const Names& fetch, const Target&) {
    GraphBuilder graph;
    graph.add_input("x", {});
    return graph.finish({graph.add_input("x", {})}, fetch);
  });
  for (const std::string pass : {"lose-output", "return-number", "repeat-name"}) {
    EXPECT_THAT([&] { run({pass}); }, ThrowsMessage<Error>(HasSubstr("after the pass \"" + pass + "\"")));
  }
  EXPECT_NO_THROW(run({"repeat-name"}, {}, {.verify = false}));
}

TEST_F(Runner, ShowsEachResultInOrder) {
  Names passes;
  std::vector<bool> has_softmax;
  const auto record = [&](std::string_view pass, const Program& result, double) {
    passes.emplace_back(pass);
    has_softmax.push_back(find_node(result, "softmax") != nullptr);
  };
  run({"remove-identities", "decompose"}, {}, {.observe = record});
  EXPECT_THAT(passes, ElementsAre("remove-identities", "decompose"));
  EXPECT_THAT(has_softmax, ElementsAre(true, false));
}

TEST_F(Runner, CompilesSideBySide) {
  const std::string original = to_text(program);
  const std::string alone = to_text(run(chosen_passes({})));
  std::vector<std::future<std::string>> texts(8);
  for (auto& text : texts) text = std::async(std::launch::async, [&] { return to_text(run(chosen_passes({}))); });
  for (auto& text : texts) EXPECT_EQ(text.get(), alone);
  EXPECT_EQ(to_text(program), original);
}

TEST_F(Runner, AFoldedNodeKeepsBothOrigins) {
  EXPECT_THAT(find_node(run(chosen_passes({})), "convolve")->origin, ElementsAre(0, 1));
}

TEST(FoldConstants, SendsHeavyNodesToTheEvaluatorInOneBatch) {
  std::vector<Program> batches;
  const auto evaluate = [&](const Program& batch) {
    batches.push_back(batch);
    return std::vector{Tensor::filled({400, 400}, Scalar::of_real(DType::F32, 3)),
                       Tensor::filled({1, 400}, Scalar::of_real(DType::F32, -1200))};
  };
  const Program given = parse(R"(
def main(x: f32[400, 400]):
    root = sqrt(f32[400, 400](9))
    return add(mul(x, root), reduce(neg(root), add, [0]))
)");
  const Program result = passes::fold_constants(given, evaluate);

  ASSERT_EQ(batches.size(), 1);
  EXPECT_EQ(structural_difference(batches[0], parse(R"(
def main():
    root = sqrt(f32[400, 400](9))
    return {"a": root, "b": reduce(neg(root), add, [0])}
)")),
            std::nullopt);
  EXPECT_EQ(structural_difference(result, parse(R"(
def main(x: f32[400, 400]):
    return add(mul(x, f32[400, 400](3)), f32[1, 400](-1200))
)")),
            std::nullopt);
}

}  // namespace
}  // namespace ferrule::driver
