#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/port_arrays.h"
#include "loop/printer.h"

namespace ferrule::cli {
namespace {

constexpr int64_t elements_shown = 8;

struct RunFlags {
  ModelFlags model;
  InputFlags inputs;
  std::string output_path;
};

std::string preview(const Tensor& tensor) {
  std::vector<std::string> elements;
  for (int64_t i = 0; i < std::min(tensor.size(), elements_shown); ++i) {
    const bool is_text = tensor.dtype() == DType::String;
    elements.push_back(is_text ? loop::in_quotes(tensor.string_at(i)) : loop::to_string(tensor.at(i)));
  }
  if (tensor.size() > elements_shown) elements.emplace_back("...");
  return fmt::format("{} = [{}]", type_text(tensor), fmt::join(elements, ", "));
}

void run(const RunFlags& flags) {
  const GivenInputs given = flags.inputs.read(flags.model);
  const driver::Model model = flags.model.load();
  flags.model.refuse_overwriting(flags.output_path);
  std::vector<ffi::Any> inputs = arrange_inputs(model.inputs(), given, flags.model.options);
  const std::vector<ffi::Any> outputs = model.run(inputs);
  NamedTensors tensors;
  for (size_t i = 0; i < outputs.size(); ++i) add_tensors(tensors, model.outputs()[i], outputs[i]);
  for (const auto& [name, tensor] : tensors) fmt::print("{}: {}\n", printable(name), printable(preview(tensor)));
  if (!flags.output_path.empty()) write_npz(flags.output_path, tensors);
}

}  // namespace

void add_run(Command& program) {
  const auto flags = std::make_shared<RunFlags>();
  Command command = program.subcommand("run", "Run a model once and show its outputs");
  flags->inputs.declare(command);
  command.option(
      "-o,--output", "FILE.npz", [flags](const std::string& path) { flags->output_path = path; }, "Save the outputs");
  flags->model.declare(command);
  command.action([flags] { run(*flags); });
}

}  // namespace ferrule::cli
