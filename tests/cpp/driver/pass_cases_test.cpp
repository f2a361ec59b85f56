// Each file tests/passes/<pass>.txt holds pairs of programs, X_before and X_after, and programs X_unchanged.
// This compares their structure. tests/python/passes/test_passes.py runs them.

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "driver/pass_table.h"
#include "graph/compare.h"
#include "graph/text/text.h"
#include "ops/ops.h"

namespace ferrule::driver {
namespace {

/// "offload" needs a backend, so tests/python/backends has its cases.
std::vector<std::string> passes_with_cases() {
  std::vector<std::string> names;
  for (const Pass& pass : builtin_passes()) names.push_back(pass.name);
  std::erase(names, "offload");
  return names;
}

std::vector<NamedProgram> read_cases(const std::string& pass) {
  std::stringstream text;
  text << std::ifstream("tests/passes/" + pass + ".txt").rdbuf();
  return parse_programs(text.str(), ops::builtin_ops());
}

void expect_result(const std::string& pass, const NamedProgram& given, const Program& expected) {
  const Target target = target_named(pass == "merge-projections" ? "cuda" : "x86-64-v3");
  std::vector<Pass> alone = builtin_passes();
  std::erase_if(alone, [&](const Pass& other) { return other.name != pass; });
  alone.front().phase = Phase::Composites;
  Dump dump = Dump::none();
  const Program result =
      pass == "lower-precision"
          ? run_passes(given.program, alone, {{.precision = Precision::BFloat16}, target_named("sapphirerapids")}, dump)
          : run_passes(given.program, alone, {{}, target}, dump, {.verify = true});
  const auto difference = structural_difference(result, expected);
  EXPECT_FALSE(difference) << given.name << ": " << *difference << "\n" << to_text(result, {.elide_constants = true});
  EXPECT_EQ(result.output_names(), given.program.output_names()) << given.name;
}

class TextCases : public testing::TestWithParam<std::string> {};

TEST_P(TextCases, GiveTheExpectedPrograms) {
  const std::vector<NamedProgram> programs = read_cases(GetParam());
  int changed = 0;
  int unchanged = 0;
  for (size_t i = 0; i < programs.size(); ++i) {
    const NamedProgram& given = programs[i];
    if (given.name.ends_with("_unchanged")) {
      expect_result(GetParam(), given, given.program);
      ++unchanged;
      continue;
    }
    const NamedProgram& expected = programs.at(++i);
    ASSERT_EQ(expected.name, given.name.substr(0, given.name.rfind("_before")) + "_after");
    expect_result(GetParam(), given, expected.program);
    expect_result(GetParam(), expected, expected.program);
    ++changed;
  }
  EXPECT_GT(changed, 0);
  EXPECT_GT(unchanged, 0);
}

INSTANTIATE_TEST_SUITE_P(EveryPass, TextCases, testing::ValuesIn(passes_with_cases()), [](const auto& test) {
  std::string name = test.param;
  std::ranges::replace(name, '-', '_');
  return name;
});

TEST(DefaultPipeline, LeavesImageNetworksOneTransposeAtTheInput) {
  const std::vector<NamedProgram> networks = read_cases("networks");
  ASSERT_FALSE(networks.empty());
  for (const auto& [name, network] : networks) {
    Dump dump = Dump::none();
    const Program result = apply_passes(network, chosen_passes({}), {}, dump, {.verify = true});
    Values transposed;
    for_each_node(result.body(), [&](const Node& node) {
      if (node.op.name() == "transpose") transposed.push_back(node.inputs[0]);
    });
    EXPECT_EQ(transposed, Values{result.inputs()[0]}) << name << "\n" << to_text(result);
  }
}

}  // namespace
}  // namespace ferrule::driver
