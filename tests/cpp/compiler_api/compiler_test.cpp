#include <ferrule/compiler.h>
#include <gmock/gmock.h>

#include <array>
#include <fstream>

namespace ferrule::api {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view program = "def main(x: f32[n]):\n    a = neg(x)\n    y = add(a, a)\n    return y\n";

std::vector<float> run(const Model& model, const std::string& output = "y") {
  return elements<float>(model.run({{"x", tensor<float>({2}, {-1, 2})}}).at(output));
}

TEST(Compiler, CompilesWithOptionsAndSaves) {
  const CompileOptions options{.shapes = {{"x", {Size(1, 2, 4)}}}, .fetch = {{"a"}}, .threads = 1, .cache = false};
  const Model model = compile_memory(program.data(), program.size(), options);
  EXPECT_THAT(run(model, "a"), ElementsAre(1, -2));

  const std::string path = testing::TempDir() + "ferrule-saved.frl";
  save(model, path);
  const Model loaded = Model::load(path);
  std::remove(path.c_str());
  EXPECT_THAT(run(loaded, "a"), ElementsAre(1, -2));
  EXPECT_EQ(loaded.inputs().at(0).max_shape[0], 4);
}

TEST(Compiler, WritesStraightToTheCallersBuffersOnceAllAreKnownToFit) {
  constexpr std::string_view two = "def main(x: f32[n]):\n    y = neg(x)\n    z = cast(y, i64)\n    return y, z\n";
  // The limit leaves no room for outputs of the run's own.
  const Model model = compile_memory(two.data(), two.size(), {.cache = false, .memory_limit = 1 << 20});
  constexpr int64_t count = 1 << 19;
  const Value x = tensor({count}, std::vector<float>(count, 3));
  std::vector<float> y(count);
  std::vector<int64_t> z(count);
  std::vector<FerruleBuffer> buffers = {{y.data(), 4 * count}, {z.data(), 8 * count - 1}};

  EXPECT_THROW(model.run_into({x.as<FerruleTensor>()}, buffers), Error);
  EXPECT_EQ(y, std::vector<float>(count));
  buffers[1].capacity += 1;
  model.run_into({x.as<FerruleTensor>()}, buffers);
  EXPECT_EQ(y, std::vector<float>(count, -3));
  EXPECT_EQ(z, std::vector<int64_t>(count, -3));
}

constexpr std::string_view running_total = R"(
def main(x: f32[n], past: f32[m]):
    present = concat(past, x, axis=0)
    total = reduce(present, add, [0])
    return total, present
)";

TEST(Stream, KeepsItsStateAndOutlivesItsModel) {
  const std::string path = testing::TempDir() + "ferrule-stream.frl";
  save(compile_memory(running_total.data(), running_total.size(), {.cache = false}), path);
  Stream stream(Model::load(path));
  std::remove(path.c_str());
  const auto add = [](Stream& to, float x) {
    return elements<float>(to.run({{"x", tensor<float>({1}, {x})}}).at("total"));
  };
  EXPECT_THAT(add(stream, 1), ElementsAre(1));
  EXPECT_THAT(add(stream, 2), ElementsAre(3));
  Stream other = stream;
  stream.rewind(1);
  EXPECT_THAT(add(stream, 10), ElementsAre(11));
  EXPECT_THAT(add(other, 10), ElementsAre(13));
  EXPECT_EQ(other.length(), 3);
  EXPECT_THAT(elements<float>(other.state().at("past")), ElementsAre(1, 2, 10));
  EXPECT_THAT([&] { other.rewind(4); }, ThrowsMessage<Error>(HasSubstr("its length is 3")));
  other.reset();
  EXPECT_THAT(add(other, 5), ElementsAre(5));
}

TEST(Stream, IsUnchangedByARunWhoseBufferIsTooSmall) {
  Stream stream(compile_memory(running_total.data(), running_total.size(), {.cache = false}), {{"present", "past"}});
  const Value x = tensor<float>({2}, {1, 2});
  const auto input = x.as<FerruleTensor>();
  float total = 0;
  std::array<FerruleBuffer, 2> buffers = {{{&total, 3}, {}}};
  const auto step = [&] { return ferrule_stream_run(stream.raw(), &input, 1, buffers.data(), 2, nullptr, nullptr); };
  EXPECT_EQ(step(), FERRULE_INPUT_ERROR);
  EXPECT_EQ(stream.length(), 0);
  buffers[0].capacity = sizeof total;
  EXPECT_EQ(step(), FERRULE_OK);
  EXPECT_EQ(step(), FERRULE_OK);
  EXPECT_EQ(total, 6);
  EXPECT_EQ(buffers[1].dtype, nullptr);
}

TEST(Compiler, WritesAFileForOtherMachinesToo) {
  const std::string path = testing::TempDir() + "ferrule-program";
  std::ofstream(path) << program;
  compile_to_file(path, path + ".frl", {.target = "armv8-a,x86-64-v2"});
  EXPECT_THAT(run(compile(path + ".frl")), ElementsAre(2, -4));
  EXPECT_THAT(run(Model::load(path + ".frl", {.map_weights = true})), ElementsAre(2, -4));
  EXPECT_THAT([&] { compile_to_file(path, path); }, ThrowsMessage<Error>(HasSubstr("the model itself")));
  EXPECT_THAT([&] { save(compile(path), path); }, ThrowsMessage<Error>(HasSubstr("the model itself")));
  EXPECT_THAT([&] { compile(path, {.target = "abacus"}); }, ThrowsMessage<Error>(HasSubstr("no target named")));
  for (const std::string& file : {path, path + ".frl"}) std::remove(file.c_str());
}

TEST(Compiler, TakesSamplesForAutomaticPrecision) {
  CompileOptions options{.precision = "auto", .tolerance = 0.01, .cache = false};
  const auto load = [&] { return compile_memory(program.data(), program.size(), options); };
  EXPECT_THAT(load, ThrowsMessage<Error>(HasSubstr("at least 2 samples")));
  options.samples.resize(2, {{"x", tensor<float>({1}, {3})}});
  EXPECT_THAT(run(load()), ElementsAre(2, -4));
}

TEST(Compiler, RunsAPassOfTheProgramsOwn) {
  start_compiler();
  int calls = 0;
  const auto pass = [&calls](const Value& graph, const Value&, const Value&) { return ++calls, graph; };
  get_function("plugin.add_pass")("count-calls", pass, Value(), Value(), false);
  EXPECT_THAT(run(compile_memory(program.data(), program.size(), {.passes = {{"count-calls"}}, .cache = false})),
              ElementsAre(2, -4));
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace ferrule::api
