#include "driver/compiled_kernel.h"

#include <algorithm>

#include "codegen/codegen.h"
#include "driver/builtins.h"
#include "loop/builder.h"
#include "loop/printer.h"
#include "ops/script_call.h"
#include "os/float_mode.h"
#include "runtime/threads/thread_pool.h"

namespace ferrule::driver {
namespace {

using loop::Expr;

const script::Definition& chosen_from(const script::Script& script, const std::optional<std::string>& name) {
  if (name) return script.find(*name);
  if (script.definitions.size() == 1) return script.definitions.front();
  const Error error = input_error("{} defines {} functions", script.file, script.definitions.size());
  throw script.definitions.empty() ? error : error.with_help("choose one with the option name");
}

/// Unpacks the arguments as runtime/abi.h lays them out, checks their sizes, and calls the kernel.
loop::Function entry_for(const script::Kernel& kernel) {
  const Expr words = loop::variable("inputs", DType::Handle);
  loop::Builder code;
  loop::Substitution given;
  struct Axis {
    Expr declared;
    Expr size;
    std::string where;
  };
  std::vector<Axis> axes;
  int64_t position = 0;
  for (const script::Parameter& parameter : kernel.parameters) {
    const Expr address = loop::Buffer{words, DType::Handle}[position++];
    given.emplace_back(
        parameter.variable,
        code.let("argument", parameter.is_buffer() ? address : loop::Buffer{address, parameter.type.dtype}[0]));
    for (size_t axis = 0; axis < parameter.type.shape.size(); ++axis) {
      axes.push_back({parameter.type.shape[axis], code.let("size", loop::Buffer{words, DType::I64}[position++]),
                      fmt::format("axis {} of {}", axis, parameter.name)});
    }
  }
  for (const Expr& size : kernel.sizes) {
    const Axis& first = *std::ranges::find_if(axes, [&](const Axis& axis) { return loop::same(axis.declared, size); });
    code.check(first.size <= loop::max_size, ErrorKind::Input,
               fmt::format("{} is past the limit of {} elements", first.where, loop::max_size));
    given.emplace_back(size, first.size);
  }
  for (const auto& [declared, size, where] : axes) {
    const Expr expected = loop::substitute(declared, given);
    const std::string formula = declared.integer() ? "" : loop::to_string(declared) + " = ";
    code.check(size == expected, ErrorKind::Input, where + " has size {}, but it must be " + formula + "{}",
               {size, expected});
  }

  std::vector<Expr> arguments;
  for (const auto& [variable, value] : given) arguments.push_back(value);
  for (int64_t slot = 0; slot < std::ssize(kernel.temporaries); ++slot) {
    std::vector<Expr> request = {slot, static_cast<int64_t>(kernel.temporaries[slot].dtype)};
    for (const Expr& size : kernel.temporaries[slot].shape) request.push_back(loop::substitute(size, given));
    arguments.push_back(code.call_service("reserve", std::move(request), DType::Handle));
  }
  code.call(kernel.function.name, std::move(arguments));
  return {"entry", {words, loop::variable("weights", DType::Handle)}, code.finish()};
}

bool overlap(const Tensor& a, const Tensor& b) {
  return std::max(a.data(), b.data()) < std::min(a.data() + a.bytes(), b.data() + b.bytes());
}

}  // namespace

CompiledKernel::CompiledKernel(const KernelFile& file, const std::optional<std::string>& name,
                               std::optional<int> threads) {
  const DefaultFloatMode float_mode;
  check({.threads = threads});
  const script::Script script(file.name, file.text);
  const script::Definition& definition = chosen_from(script, name);
  name_ = definition.name();
  if (!script::list_parameters(script, definition).empty()) {
    throw input_error("{} takes a list, which only the node of a model can give", name_)
        .with_help("declare a buffer instead");
  }
  runtime::Artifact artifact;
  runtime::Description& description = artifact.description;
  script::Kernel kernel = script::read_kernel(script, definition, {}, description.functions);
  kernel.function.name = "kernel";
  for (const script::Parameter& parameter : kernel.parameters) {
    const Tensor fallback =
        parameter.fallback.defined() ? Tensor::filled({}, *parameter.fallback.constant()) : Tensor();
    parameters_.push_back(
        {parameter.name, parameter.type.dtype, parameter.is_buffer(), parameter.is_written, fallback});
    description.arguments.push_back(description.inputs.size());
    std::vector<runtime::Axis> axes;
    for (const Expr& size : parameter.type.shape) {
      axes.push_back(size.integer() ? runtime::Axis::fixed(*size.integer())
                                    : runtime::Axis{.name = loop::to_string(size)});
    }
    description.inputs.push_back({parameter.name, parameter.type.dtype, std::move(axes)});
  }
  artifact.code = codegen::compile({{entry_for(kernel), kernel.function}}, target_named("host"));
  registry();  // The built-in functions are there to be called.
  executable_ =
      std::make_unique<runtime::Executable>(std::move(artifact), threads ? *threads : runtime::default_threads());
}

void CompiledKernel::run(std::vector<Tensor> arguments) const {
  const size_t count = arguments.size();
  while (arguments.size() < parameters_.size() && parameters_[arguments.size()].fallback) {
    arguments.push_back(parameters_[arguments.size()].fallback);
  }
  if (arguments.size() != parameters_.size())
    throw input_error("{} takes {} arguments, not {}", name_, parameters_.size(), count);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (parameter.is_buffer && arguments[i].dtype() != parameter.dtype) {
      throw input_error("{} must be {}, not {}", parameter.name, long_name_of(parameter.dtype),
                        long_name_of(arguments[i].dtype()));
    }
    for (size_t other = 0; parameter.is_written && other < arguments.size(); ++other) {
      if (other == i || !parameters_[other].is_buffer || !overlap(arguments[i], arguments[other])) continue;
      throw input_error("{} is written to, and shares memory with {}", parameter.name, parameters_[other].name);
    }
  }
  std::vector<ffi::Any> values(arguments.begin(), arguments.end());
  executable_->run(values);
}

}  // namespace ferrule::driver
