#include <fstream>

#include "cli/commands.h"
#include "os/descriptor.h"
#include "os/process.h"
#include "os/shared_library.h"

namespace ferrule::cli {
namespace {

/// Its first argument is a folder to import from, or empty. The working directory is taken off the search path.
constexpr const char* python_program = R"(import sys
sys.path = [folder for folder in (sys.argv.pop(1), *sys.path) if folder]
try:
    from ferrule.__main__ import main
except ImportError as error:
    sys.exit(f"error: chat needs Ferrule's Python package, and {sys.executable} cannot import it: {error}\n"
             " help: install the package with its extra, as ferrule[text], for the python3 on PATH")
main()
)";

}  // namespace

void become_chat(std::span<const char* const> words) {
  // A build folder holds the package, and names the interpreter that it was built for.
  const std::filesystem::path built = binary_folder() / "python";
  std::string interpreter;
  std::ifstream named(built / "interpreter.txt");
  const bool is_built = static_cast<bool>(std::getline(named, interpreter));
  named.close();

  std::vector<std::string> command = {is_built ? interpreter : "python3", "-c", python_program,
                                      is_built ? built.native() : "", "chat"};
  command.insert(command.end(), words.begin(), words.end());
  become(command, {});
  const std::string cause = system_failure();
  throw resource_error("chat needs Python, and \"{}\" cannot be run: {}", command.front(), cause)
      .with_help("install Python 3.11 or later, and Ferrule's Python package with its extra, as ferrule[text]");
}

void add_chat(Command& program) {
  program.subcommand("chat", "Chat with a language model").action([] { become_chat({}); });
}

}  // namespace ferrule::cli
