// A program written for ONNX Runtime's C++ API, which knows nothing of Ferrule. It prints what it sees, so that its
// output on the two engines can be compared. Its argument is the folder of the models of test_onnxruntime_c_api.py.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <iterator>
#include <thread>

namespace {

namespace fs = std::filesystem;

const Ort::MemoryInfo& cpu() {
  static const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return memory;
}

template <typename T>
Ort::Value view(std::vector<T>& data, const std::vector<int64_t>& shape) {
  return Ort::Value::CreateTensor(cpu(), data.data(), data.size(), shape.data(), shape.size());
}

template <typename Items>
void print_all(const Items& items) {
  for (const auto& item : items) std::cout << ' ' << item;
}

void print_type(const Ort::TypeInfo& type) {
  std::cout << " kind " << type.GetONNXType();
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) return print_type(type.GetSequenceTypeInfo().GetSequenceElementType());
  if (type.GetONNXType() == ONNX_TYPE_MAP) {
    std::cout << " key " << type.GetMapTypeInfo().GetMapKeyType();
    return print_type(type.GetMapTypeInfo().GetMapValueType());
  }
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  std::cout << " of " << tensor.GetElementType();
  print_all(tensor.GetShape());
  print_all(tensor.GetSymbolicDimensions());
}

void print_value(const Ort::Value& value) {
  const Ort::AllocatorWithDefaultOptions allocator;
  std::cout << " (";
  if (!value.IsTensor()) {
    for (size_t i = 0; i < value.GetCount(); ++i) print_value(value.GetValue(static_cast<int>(i), allocator));
  } else {
    const auto info = value.GetTensorTypeAndShapeInfo();
    print_all(info.GetShape());
    std::cout << ':';
    for (size_t i = 0; i < info.GetElementCount(); ++i) {
      switch (info.GetElementType()) {
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING: std::cout << ' ' << value.GetStringTensorElement(i); break;
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: std::cout << ' ' << value.GetTensorData<int64_t>()[i]; break;
        default: std::cout << ' ' << value.GetTensorData<float>()[i];
      }
    }
  }
  std::cout << ')';
}

void print_values(const char* title, const std::vector<Ort::Value>& values) {
  std::cout << title;
  for (const Ort::Value& value : values) print_value(value);
  std::cout << '\n';
}

template <typename Work>
void print_failure(const char* title, const Work& work) try {
  work();
  std::cout << title << " succeeds\n";
} catch (const Ort::Exception& failure) {
  std::cout << title << " fails with " << failure.GetOrtErrorCode() << '\n';
}

std::vector<Ort::Value> run(Ort::Session& session, const Ort::Value& x, std::vector<const char*> outputs,
                            const Ort::RunOptions& options = Ort::RunOptions()) {
  const char* name = "x";
  return session.Run(options, &name, &x, 1, outputs.data(), outputs.size());
}

void describe(const Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < session.GetInputCount(); ++i) {
    std::cout << "input " << session.GetInputNameAllocated(i, allocator).get();
    print_type(session.GetInputTypeInfo(i));
    std::cout << '\n';
  }
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    std::cout << "output " << session.GetOutputNames()[i];
    print_type(session.GetOutputTypeInfo(i));
    std::cout << '\n';
  }
  const Ort::ModelMetadata metadata = session.GetModelMetadata();
  std::cout << metadata.GetProducerNameAllocated(allocator).get() << ' '
            << metadata.GetGraphNameAllocated(allocator).get() << ' ' << metadata.GetVersion();
  for (size_t i = 0; i < session.GetOverridableInitializerCount(); ++i) {
    std::cout << ' ' << session.GetOverridableInitializerNameAllocated(i, allocator).get();
  }
  for (const auto& key : metadata.GetCustomMetadataMapKeysAllocated(allocator)) {
    std::cout << ' ' << key.get() << '=' << metadata.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
  }
  std::cout << ' ' << (metadata.LookupCustomMetadataMapAllocated("absent", allocator) == nullptr) << '\n';
}

void use_tensors(Ort::Session& session) {
  std::vector<float> x = {1, 2, 3, 4, 5, 6};
  print_values("all", run(session, view(x, {3, 2}), {"sum", "negated"}));
  print_values("one", run(session, view(x, {1, 2}), {"negated"}));
  print_values("empty", run(session, view(x, {0, 2}), {"sum"}));
  print_failure("rank", [&] { run(session, view(x, {6}), {"sum"}); });
  print_failure("name", [&] { run(session, view(x, {3, 2}), {"absent"}); });
  print_failure("memory", [&] { view(x, {4, 2}); });
  std::vector<int64_t> integers = {1, 2};
  print_failure("type", [&] { run(session, view(integers, {1, 2}), {"sum"}); });

  Ort::Allocator allocator(session, cpu());
  const std::array<int64_t, 2> shape = {3, 2};
  std::vector<Ort::Value> given;
  given.push_back(Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size()));
  const Ort::Value input = view(x, {3, 2});
  const std::array names = {"x", "sum"};
  session.Run(Ort::RunOptions(), names.data(), &input, 1, &names[1], given.data(), 1);
  std::cout << given[0].At<float>({2, 1}) << ' ' << given[0].GetTensorSizeInBytes();
  print_values(" given", given);
}

void use_binding(Ort::Session& session) {
  std::vector<float> x = {1, 2, 3, 4};
  std::vector<float> sum(4);
  Ort::IoBinding binding(session);
  binding.BindInput("x", view(x, {2, 2}));
  binding.BindOutput("negated", cpu());
  binding.BindOutput("sum", view(sum, {2, 2}));
  for (int i = 0; i < 2; ++i) {
    x[0] *= 10;
    session.Run(Ort::RunOptions(), binding);
    print_all(binding.GetOutputNames());
    print_all(sum);
    print_values(" bound", binding.GetOutputValues());
  }
  binding.ClearBoundOutputs();
  print_failure("unbound", [&] { session.Run(Ort::RunOptions(), binding); });
}

void use_threads(Ort::Session& session) {
  const auto count_right_answers = [&](float number) {
    int count = 0;
    for (int64_t rows = 1; rows <= 200; ++rows) {
      std::vector<float> x(rows * 2, number);
      count += run(session, view(x, {rows, 2}), {"negated"})[0].At<float>({rows - 1, 1}) == -number ? 1 : 0;
    }
    return count;
  };
  std::vector<std::future<int>> counts(4);
  for (size_t i = 0; i < counts.size(); ++i) counts[i] = std::async(std::launch::async, count_right_answers, i + 1);
  for (std::future<int>& count : counts) std::cout << count.get() << " right\n";

  std::vector<float> x = {7, 8};
  const Ort::Value input = view(x, {1, 2});
  const std::array names = {"x", "sum"};
  std::vector<Ort::Value> outputs(1);
  std::promise<size_t> done;
  const Ort::RunOptions options;
  const auto call_back = [](void* promise, OrtValue** /*outputs*/, size_t count, OrtStatus* status) {
    const Ort::Status owner(status);
    static_cast<std::promise<size_t>*>(promise)->set_value(count);
  };
  session.RunAsync(options, names.data(), &input, 1, &names[1], outputs.data(), 1, call_back, &done);
  std::cout << done.get_future().get();
  print_values(" later", outputs);
}

void use_options(const Ort::Env& environment, const fs::path& folder) {
  std::ifstream file(folder / "tensors.onnx", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  std::vector<float> weights = {100, 200};
  const Ort::Value initializer = view(weights, {2});
  Ort::SessionOptions options;
  options.AddInitializer("w", initializer).AddConfigEntry("session.intra_op.allow_spinning", "0");
  options.EnableProfiling((folder / "trace").c_str()).DisableMemPattern().AddFreeDimensionOverrideByName("rows", 1);
  Ort::Session session(environment, bytes.data(), bytes.size(), options.Clone());
  describe(session);
  std::vector<float> x = {1, 2};
  print_values(options.GetConfigEntry("session.intra_op.allow_spinning").c_str(),
               run(session, view(x, {1, 2}), {"sum"}));
  std::cout << "profile " << fs::remove(session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get())
            << '\n';
  print_failure("absent", [&] { Ort::Session(environment, (folder / "absent.onnx").c_str(), Ort::SessionOptions()); });
  print_failure("damaged", [&] { Ort::Session(environment, bytes.data(), bytes.size() / 2, Ort::SessionOptions()); });
  print_failure("provider", [&] { options.AppendExecutionProvider("Imaginary"); });
}

Ort::Value strings(std::vector<const char*> texts) {
  const auto size = static_cast<int64_t>(texts.size());
  Ort::Value value =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &size, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(texts.data(), texts.size());
  return value;
}

void use_strings(Ort::Session session) {
  Ort::Value x = strings({"a", "", "c"});
  x.FillStringTensorElement("a text too long to be kept inside a std::string", 2);
  const std::vector<Ort::Value> outputs = run(session, x, {"y"});
  std::string text(outputs[0].GetStringTensorDataLength(), ' ');
  std::array<size_t, 3> offsets = {};
  outputs[0].GetStringTensorContent(text.data(), text.size(), offsets.data(), offsets.size());
  print_all(offsets);
  print_values(text.c_str(), outputs);
}

void use_sequences(Ort::Session session) {
  std::vector<float> data = {1, 2, 3};
  std::vector<Ort::Value> items;
  items.push_back(view(data, {2}));
  items.push_back(view(data, {3}));
  print_values("sequence", run(session, Ort::Value::CreateSequence(items), {"y"}));
}

void use_maps(Ort::Session session) {
  std::vector<float> values = {0.5, 0.25};
  print_values("maps", run(session, Ort::Value::CreateMap(strings({"b", "a"}), view(values, {2})), {"y"}));
}

void terminate(Ort::Session session) {
  std::vector<int64_t> trips = {INT64_MAX};
  Ort::RunOptions options;
  std::thread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    options.SetTerminate();
  });
  print_failure("endless", [&] { run(session, view(trips, {}), {"y"}, options); });
  stopper.join();
  options.UnsetTerminate();
  trips[0] = 3;
  print_values("finite", run(session, view(trips, {}), {"y"}, options));
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) return 2;
  const fs::path folder = arguments[1];
  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "client");
  const auto open = [&](const char* name) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
    Ort::Session session(environment, (folder / name).c_str(), options);
    describe(session);
    return session;
  };
  std::cout << Ort::GetAvailableProviders().back() << '\n';
  Ort::Session session = open("tensors.onnx");
  use_tensors(session);
  use_binding(session);
  use_threads(session);
  use_options(environment, folder);
  use_strings(open("strings.onnx"));
  use_sequences(open("sequences.onnx"));
  use_maps(open("maps.onnx"));
  terminate(open("loop.onnx"));
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
