#include <ferrule/runtime_cpp.h>
#include <gmock/gmock.h>

#include <fstream>
#include <sstream>
#include <thread>

namespace ferrule::api {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::Property;
using testing::Throws;

constexpr const char* numbers = "tests/data/version1/numbers.frl";

auto fails_with(FerruleStatus status, const std::string& text) {
  return Throws<Error>(AllOf(Property(&Error::status, status), Property(&Error::what, HasSubstr(text))));
}

std::map<std::string, Value> feed(int64_t trips = 0, int64_t rows = 1, int64_t axis = 1) {
  return {{"x", tensor({rows, 3}, std::vector<float>(3 * rows, 1))},
          {"shift", tensor({rows, 2}, std::vector<float>(2 * rows, 1))},
          {"axes", tensor<int64_t>({1}, {axis})},
          {"trips", tensor<int64_t>({}, {trips})}};
}

void expect_to_run(const Model& model) { EXPECT_THAT(elements<float>(model.run(feed()).at("y")), ElementsAre(20, 33)); }

TEST(Runtime, DescribesAModel) {
  const Model model = Model::load(numbers);
  const std::vector<FerrulePort> inputs = model.inputs();
  ASSERT_EQ(inputs.size(), 5);
  EXPECT_STREQ(inputs[0].name, "x");
  EXPECT_STREQ(inputs[0].dtype, "float32");
  EXPECT_THAT(std::vector(inputs[0].shape, inputs[0].shape + inputs[0].rank), ElementsAre(-1, 3));
  EXPECT_STREQ(inputs[0].axis_names[0], "n");
  EXPECT_EQ(inputs[0].max_shape[1], 3);
  EXPECT_EQ(inputs[3].rank, 0);
  EXPECT_TRUE(inputs[4].has_default);
  EXPECT_STREQ(model.outputs().at(2).dtype, "int64");
  EXPECT_THAT(model.metadata(), ElementsAre(Pair("format", "1"), Pair("labels", "cat,dog")));
  EXPECT_EQ(ferrule_model_metadata(model.raw(), "absent"), nullptr);
}

TEST(Runtime, OutputsOutliveTheModel) {
  const Value total = Model::load(numbers).run(feed(0, 2, 0)).at("total");
  EXPECT_THAT(elements<float>(total), ElementsAre(40, 66));
}

TEST(Runtime, RunsOnStringsSequencesAndOptionals) {
  const Model model = Model::load("tests/data/version1/values.frl");
  const auto outputs =
      model.run({{"names", tensor<std::string>({2}, {"ada", ""})}, {"items", std::vector{tensor<float>({2}, {1, 2})}}});
  EXPECT_THAT(elements<std::string>(outputs.at("greetings")), ElementsAre("hello, ada", "hello, "));
  EXPECT_THAT(shape_of(outputs.at("greetings")), ElementsAre(2));
  EXPECT_THAT(elements<float>(outputs.at("more").as<std::vector<Value>>().at(1)), ElementsAre(7));
  EXPECT_THAT(elements<bool>(outputs.at("has")), ElementsAre(false));
}

TEST(Runtime, FillsTheCallersBuffersOrSaysWhatTheyNeed) {
  const Model model = Model::load(numbers);
  const std::map<std::string, Value> values = feed();
  std::vector<FerruleTensor> inputs;
  for (const char* name : {"x", "shift", "axes", "trips"}) inputs.push_back(values.at(name).as<FerruleTensor>());
  std::array<float, 2> y = {};
  float total = 0;
  int64_t best = 0;
  // The last output goes over the input that it comes from.
  std::vector<FerruleBuffer> outputs = {{&y, sizeof y}, {&total, sizeof total}, {&best, 4}, {inputs[1].data, 8}};

  EXPECT_THAT([&] { model.run_into(inputs, outputs); },
              fails_with(FERRULE_INPUT_ERROR, "output \"best\" needs 8 bytes, and its buffer has 4"));
  EXPECT_THAT(y, ElementsAre(0, 0));

  outputs[2].capacity = outputs[2].bytes;
  model.run_into(inputs, outputs);
  EXPECT_THAT(y, ElementsAre(20, 33));
  EXPECT_EQ(total, 53);
  EXPECT_EQ(best, 1);
  EXPECT_STREQ(outputs[0].dtype, "float32");
  EXPECT_THAT(std::vector(outputs[0].shape, outputs[0].shape + outputs[0].rank), ElementsAre(1, 2));

  inputs[0].data = nullptr;
  EXPECT_THAT([&] { model.run_into(inputs, outputs); }, fails_with(FERRULE_INPUT_ERROR, "input \"x\": the argument"));
  inputs[0].dtype = nullptr;
  EXPECT_THAT([&] { model.run_into(inputs, outputs); }, fails_with(FERRULE_INPUT_ERROR, "input \"x\": it is missing"));
}

TEST(Runtime, LoadsFromMemory) {
  const std::string file = (std::ostringstream() << std::ifstream(numbers).rdbuf()).str();
  const std::unique_ptr<char, void (*)(void*)> memory(static_cast<char*>(std::aligned_alloc(64, file.size() + 64)),
                                                      std::free);
  for (const bool borrows : {false, true}) {
    for (const size_t offset : {0, 1}) {
      file.copy(memory.get() + offset, file.size());
      const Model model = Model::load_memory(memory.get() + offset, file.size(), {.borrow_memory = borrows});
      if (!borrows) std::fill_n(memory.get() + offset, file.size(), 0);
      expect_to_run(model);
    }
  }
  EXPECT_THAT([&] { Model::load_memory(file.data(), 100); }, fails_with(FERRULE_MODEL_ERROR, "truncated"));
}

TEST(Runtime, StopsARun) {
  const Model model = Model::load(numbers);
  EXPECT_THAT([&] { model.run(feed(INT64_MAX), {.timeout_seconds = 0.01}); }, fails_with(FERRULE_CANCELLED, ""));
  const CancelToken token;
  const std::jthread other([&] { token.cancel(); });
  EXPECT_THAT([&] { model.run(feed(INT64_MAX), {.cancel = token}); }, fails_with(FERRULE_CANCELLED, ""));
  expect_to_run(model);
}

TEST(Runtime, KeepsToAMemoryLimit) {
  const Model model = Model::load(numbers, {.memory_limit = 1 << 20});
  EXPECT_THAT([&] { model.run(feed(0, 200'000)); }, fails_with(FERRULE_RESOURCE_ERROR, "limit"));
  expect_to_run(model);
}

TEST(Runtime, TakesTheOptionsOfEarlierAndLaterReleases) {
  struct {
    FerruleLoadOptions known = {.threads = -1};
    int64_t added = 0;
  } options;
  const auto load = [&](size_t size) {
    options.known.size = size;
    FerruleModel* model = nullptr;
    const FerruleStatus status = ferrule_model_load(numbers, &options.known, &model, nullptr);
    ferrule_model_free(model);
    return status;
  };
  EXPECT_EQ(load(offsetof(FerruleLoadOptions, threads)), FERRULE_OK);
  EXPECT_EQ(load(sizeof options.known), FERRULE_INPUT_ERROR);
  options.known.threads = 1;
  EXPECT_EQ(load(0), FERRULE_INPUT_ERROR);
  EXPECT_EQ(load(sizeof options), FERRULE_OK);
  options.added = 1;
  EXPECT_EQ(load(sizeof options), FERRULE_UNSUPPORTED_ERROR);
}

TEST(Runtime, AMistakeIsAnErrorValue) {
  FerruleModel* none = nullptr;
  FerruleValue error;
  EXPECT_EQ(ferrule_model_load(nullptr, nullptr, &none, &error), FERRULE_INPUT_ERROR);
  EXPECT_STREQ(ferrule_message(error), "the argument path is null");
  ferrule_release(error);
  EXPECT_EQ(ferrule_model_run(none, nullptr, 0, nullptr, 0, nullptr, nullptr), FERRULE_INPUT_ERROR);
  EXPECT_EQ(ferrule_model_input(none, 0), nullptr);

  const Model model = Model::load(numbers);
  EXPECT_THAT([] { Model::load("absent.frl"); }, fails_with(FERRULE_INPUT_ERROR, "cannot open \"absent.frl\""));
  EXPECT_THAT([] { Model::load("README.md"); }, fails_with(FERRULE_MODEL_ERROR, "not a .frl file"));
  EXPECT_THAT([&] { model.run({{"z", 1}}); }, fails_with(FERRULE_INPUT_ERROR, "no input named \"z\""));
  EXPECT_THAT([&] { model.run(feed(0, 1, -1)); }, fails_with(FERRULE_INPUT_ERROR, "`ferrule compile` with -i"));
}

}  // namespace
}  // namespace ferrule::api
