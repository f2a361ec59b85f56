#include "driver/machine_code.h"

#include "codegen/codegen.h"
#include "loop/launches.h"
#include "loop/printer.h"

namespace ferrule::driver {
namespace {

/// PTX must be ASCII even in its comments, and the message of a check may not be.
std::string as_comments(std::string_view lines) {
  std::string text;
  for (const char c : lines) {
    if (text.empty() || text.back() == '\n') text += "//| ";
    text += static_cast<unsigned char>(c) < 0x80 ? c : '?';
  }
  return text;
}

std::vector<runtime::DeviceKernel> compile_launches(loop::Module& module, const Target& target, int threads) {
  const std::vector<loop::Function> functions = loop::outline_launches(module);
  const std::vector<std::string> ptx = codegen::compile_for_gpu(functions, target, {.threads = threads});
  std::vector<runtime::DeviceKernel> kernels;
  for (size_t i = 0; i < functions.size(); ++i) {
    kernels.push_back({functions[i].name, as_comments(loop::to_string(functions[i])) + ptx[i]});
  }
  return kernels;
}

}  // namespace

runtime::Artifact generate_code(loop::Module module, const Target& target, int threads, Dump& dump) {
  if (dump) {
    std::string text;
    for (const loop::Function& function : module.functions) text += loop::to_string(function) + "\n";
    dump.write("loops", "py", text);
  }
  runtime::Artifact artifact{.target = target};
  if (has_gpu(target)) artifact.device_kernels = compile_launches(module, target, threads);
  artifact.code = codegen::compile(module, target, {.threads = threads});
  if (dump) {
    dump.write("code", "s",
               codegen::compile(module, target, {.output = codegen::Output::Assembly, .threads = threads}));
    for (const runtime::DeviceKernel& kernel : artifact.device_kernels) dump.write(kernel.name, "ptx", kernel.ptx);
  }
  return artifact;
}

}  // namespace ferrule::driver
