#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"
#include "codegen/codegen.h"
#include "loop/builder.h"
#include "runtime/abi.h"

namespace ferrule::codegen {

/// Every target but "host".
std::vector<Target> all_targets();
std::vector<Target> runnable_targets();

/// A context that records what generated code asks of it. Its `parallel_for` runs three iterations at a time, last
/// first, and each service gives the sum of its arguments and of its own number, or fails if that is negative.
struct TestContext : abi::Context {
  TestContext();

  int tasks_run = 0;
  std::string message;
  std::vector<int64_t> values;
};

/// A compiled and loaded module.
class Loaded {
 public:
  Loaded(const loop::Module& module, const Target& target);
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  ~Loaded();

  template <typename... Arguments>
  abi::Status operator()(Arguments... arguments) {
    return reinterpret_cast<abi::Status (*)(abi::Context*, Arguments...)>(entry_)(&context, arguments...);
  }

  TestContext context;

 private:
  int file_;
  void* library_;
  void* entry_;
};

loop::Buffer buffer(const std::string& name, DType dtype);
loop::Function function_of(std::vector<loop::Expr> parameters, FunctionRef<void(loop::Builder&)> body);

using Column = std::vector<Scalar>;
using Formulas = FunctionRef<std::vector<loop::Expr>(const std::vector<loop::Expr>&)>;

/// A function that applies formulas to the rows of a table, `lanes` rows at a time.
class Mapping {
 public:
  Mapping(const std::vector<DType>& input_types, int lanes, Formulas formulas, bool is_cold = false);

  const loop::Module& module() const { return module_; }
  /// One column for each formula.
  std::vector<Column> run(const std::vector<Column>& inputs, const Target& target) const;

 private:
  int lanes_;
  std::vector<DType> output_types_;
  loop::Module module_;
};

}  // namespace ferrule::codegen
