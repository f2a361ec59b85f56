#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arguments/values.h"

namespace CLI {
class App;
}

namespace ferrule::cli {

using namespace arguments;

/// Declares the arguments of a command. It is the only part that sees CLI11, which is slow to compile.
class Command {
 public:
  using Setter = std::function<void(const std::string&)>;

  Command(CLI::App& app, std::span<const char* const> words) : app_(&app), words_(words) {}

  Command subcommand(const std::string& name, const std::string& help);
  void positional(const std::string& name, std::string& value, const std::string& help,
                  const std::vector<std::string>& choices = {});
  void flag(const std::string& names, bool& value, const std::string& help);
  void flag(const std::string& names, std::function<void()> set, const std::string& help);
  /// Takes every word from the first that is no option.
  void remaining(const std::string& name, std::vector<std::string>& words, const std::string& help);
  /// `set` is called for each use of the option, and may throw a UsageError.
  void option(const std::string& names, const std::string& placeholder, Setter set, const std::string& help);
  /// Makes it bad usage to leave out the option of this name.
  void require(const std::string& name);
  /// Runs if this command was chosen, once all the arguments are read.
  void action(std::function<void()> run);
  /// The options that were used, each as its long name and then its value if it takes one.
  std::vector<std::vector<std::string>> options_used() const;

 private:
  CLI::App* app_;
  std::span<const char* const> words_;  ///< The whole command line.
};

/// Has `declare` add the commands, and runs the chosen one. Returns the exit status: 0, or 2 after bad usage.
int parse_and_run(int count, const char* const* arguments, void (*declare)(Command& program));

}  // namespace ferrule::cli
