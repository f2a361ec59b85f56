#include "harness.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

namespace ferrule::codegen {

using namespace loop;

namespace {

abi::Status run_in_threes(abi::Context* context, abi::Task task, const void* closure, int64_t extent) {
  for (int64_t end = extent; end > 0; end -= 3) {
    ++static_cast<TestContext*>(context)->tasks_run;
    if (const abi::Status status = task(context, closure, std::max<int64_t>(end - 3, 0), end)) return status;
  }
  return 0;
}

abi::Status record_failure(abi::Context* context, abi::Status kind, const char* message, const int64_t* values,
                           int64_t count) {
  static_cast<TestContext*>(context)->message = message;
  static_cast<TestContext*>(context)->values.assign(values, values + count);
  return kind;
}

double evaluate_by_name(int32_t function, double x, double y) {
  const Operation operation = operation_named(abi::maths_names.at(function)).value_or(Operation::TruncMod);
  return evaluate(operation, std::array{Scalar::of_real(DType::F64, x), Scalar::of_real(DType::F64, y)}).real();
}

template <int64_t number>
abi::Status sum_service(abi::Context* /*context*/, const int64_t* arguments, int64_t count, int64_t* result) {
  *result = std::accumulate(arguments, arguments + count, number);
  return *result < 0 ? static_cast<abi::Status>(ErrorKind::Resource) : 0;
}

constexpr std::array<abi::Service, 3> services = {sum_service<0>, sum_service<1>, sum_service<2>};

}  // namespace

std::vector<Target> all_targets() {
  std::vector<Target> targets;
  for (const char* level : {"x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a"}) targets.push_back(target_named(level));
  return targets;
}

std::vector<Target> runnable_targets() {
  std::vector<Target> targets = all_targets();
  std::erase_if(targets, [](const Target& target) { return !can_run(target); });
  return targets;
}

TestContext::TestContext() : abi::Context{run_in_threes, record_failure, evaluate_by_name, codegen::services.data()} {}

Loaded::Loaded(const Module& module, const Target& target) {
  const std::string image = compile(module, target, {.verify = true});
  file_ = memfd_create("test", MFD_CLOEXEC);
  if (write(file_, image.data(), image.size()) != std::ssize(image)) throw resource_error("cannot write the code");
  library_ = dlopen(fmt::format("/proc/self/fd/{}", file_).c_str(), RTLD_NOW);
  entry_ = library_ == nullptr ? nullptr : dlsym(library_, std::string(abi::entry_name).c_str());
  if (entry_ == nullptr) throw internal_error("{}", dlerror());
}

Loaded::~Loaded() {
  dlclose(library_);
  close(file_);
}

Buffer buffer(const std::string& name, DType dtype) { return {variable(name, DType::Handle), dtype}; }

Function function_of(std::vector<Expr> parameters, FunctionRef<void(Builder&)> body) {
  Builder builder;
  body(builder);
  return {"main", std::move(parameters), builder.finish()};
}

Mapping::Mapping(const std::vector<DType>& input_types, int lanes, Formulas formulas, bool is_cold) : lanes_(lanes) {
  const Buffer columns = buffer("columns", DType::Handle);
  const Expr rows = size_variable("rows");
  module_.functions.push_back(function_of({columns.pointer, rows}, [&](Builder& b) {
    b.range("row", 0, rows, lanes, [&](const Expr& row) {
      const Expr index = ramp(row, int64_t{1}, lanes);
      int64_t column = 0;
      std::vector<Expr> inputs;
      for (const DType dtype : input_types) inputs.push_back(b.let("input", Buffer{columns[column++], dtype}[index]));
      for (const Expr& output : formulas(inputs)) {
        output_types_.push_back(output.dtype());
        b.store({columns[column++], output.dtype()}, index, output);
      }
    });
  }));
  module_.functions[0].is_cold = is_cold;
}

std::vector<Column> Mapping::run(const std::vector<Column>& inputs, const Target& target) const {
  const auto rows = std::ssize(inputs.front());
  std::vector<std::vector<std::byte>> memory;
  std::vector<std::byte*> columns;
  const auto add_column = [&](DType dtype) {
    columns.push_back(memory.emplace_back((rows + lanes_) * bytes_of(dtype)).data());
  };
  for (const Column& input : inputs) {
    add_column(input.front().dtype());
    for (int64_t i = 0; i < rows; ++i) input[i].store(columns.back() + i * bytes_of(input[i].dtype()));
  }
  for (const DType dtype : output_types_) add_column(dtype);

  Loaded(module_, target)(columns.data(), rows);

  std::vector<Column> outputs;
  for (const DType dtype : output_types_) {
    const std::byte* column = columns[inputs.size() + outputs.size()];
    outputs.emplace_back();
    for (int64_t i = 0; i < rows; ++i) outputs.back().push_back(Scalar::load(dtype, column + i * bytes_of(dtype)));
  }
  return outputs;
}

}  // namespace ferrule::codegen
