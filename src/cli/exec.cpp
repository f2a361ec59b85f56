#include <cerrno>
#include <cstdio>

#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/output.h"
#include "os/descriptor.h"
#include "os/process.h"
#include "sessions/environment.h"

namespace ferrule::cli {
namespace {

struct ExecFlags {
  std::vector<std::string> command;
  bool is_verbose = false;
  sessions::OptionTexts texts;
  driver::Options options;  ///< Only so that a mistake is found before the command starts.

  void add(const OptionSpelling& option, const std::string& text) {
    // A plugin may be a Python module that only the command's own interpreter can import.
    if (option.name != "plugins") option.set(options, text);
    // The command may change its working directory.
    std::error_code ignored;
    const bool is_path = option.name == "cache" ? !options.cache_folder.empty()
                                                : option.may_name_file && std::filesystem::exists(text, ignored);
    texts.emplace_back(option.name, is_path ? std::filesystem::absolute(text).native() : text);
  }
};

void exec(const ExecFlags& flags) {
  driver::check(flags.options);
  become(flags.command, sessions::environment_for(flags.texts, flags.is_verbose));
  // These are the statuses that a shell gives.
  const int status = errno == ENOENT ? 127 : 126;
  const std::string cause = system_failure();
  fmt::print(stderr, "error: cannot run \"{}\": {}\n", printable(flags.command.front()), cause);
  throw Exit{status};
}

}  // namespace

void add_exec(Command& program) {
  const auto flags = std::make_shared<ExecFlags>();
  Command command = program.subcommand("exec", "Run a program that was written for ONNX Runtime on Ferrule");
  command.flag("-v,--verbose", flags->is_verbose, "Say on standard error which models are loaded and run");
  declare_options(command,
                  [flags](const OptionSpelling& option, const std::string& text) { flags->add(option, text); });
  command.remaining("COMMAND", flags->command, "The program and its arguments");
  command.action([flags] { exec(*flags); });
}

}  // namespace ferrule::cli
