#include "cli/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <iostream>

namespace ferrule::cli {

Command Command::subcommand(const std::string& name, const std::string& help) {
  return {*app_->add_subcommand(name, help), words_};
}

void Command::positional(const std::string& name, std::string& value, const std::string& help,
                         const std::vector<std::string>& choices) {
  CLI::Option* option = app_->add_option(name, value, help)->required()->type_name("");
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

void Command::flag(const std::string& names, std::function<void()> set, const std::string& help) {
  app_->add_flag_callback(names, std::move(set), help);
}

void Command::remaining(const std::string& name, std::vector<std::string>& words, const std::string& help) {
  // CLI11 reads "[1,2]" as two values, so it only counts the words.
  const auto take = [&words, name, app = app_, all = words_](const CLI::results_t& /*values*/) {
    const std::span last = all.last(std::ranges::count(app->parse_order(), app->get_option(name)));
    words.assign(last.begin(), last.end());
    return true;
  };
  CLI::Option* option = app_->positionals_at_end()->add_option(name, CLI::callback_t(take), help);
  option->required()->type_name("")->expected(1, -1)->allow_extra_args()->take_all();
}

void Command::option(const std::string& names, const std::string& placeholder, Setter set, const std::string& help) {
  const auto set_each = [names, set = std::move(set)](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) set(value);
    } catch (const UsageError& error) {
      throw CLI::ValidationError(names, error.what());
    }
    return true;
  };
  app_->add_option(names, CLI::callback_t(set_each), help)->type_name(placeholder)->take_all();
}

void Command::require(const std::string& name) { app_->get_option(name)->required(); }

void Command::action(std::function<void()> run) { app_->callback(std::move(run)); }

std::vector<std::vector<std::string>> Command::options_used() const {
  std::vector<std::vector<std::string>> used;
  for (const CLI::Option* option : app_->get_options()) {
    if (option->get_positional()) continue;
    for (const std::string& value : option->results()) {
      used.push_back({option->get_name()});
      if (option->get_expected_min() > 0) used.back().push_back(value);
    }
  }
  return used;
}

int parse_and_run(int count, const char* const* arguments, void (*declare)(Command& program)) {
  CLI::App app("Compiles trained neural networks to native code.", "ferrule");
  app.set_version_flag("--version", FERRULE_VERSION);
  app.require_subcommand(1);
  Command program(app, {arguments, static_cast<size_t>(count)});
  declare(program);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0 || !app.get_subcommands().empty()) return app.exit(error) == 0 ? 0 : 2;
    if (count > 1) std::cerr << '"' << arguments[1] << "\" is not a command\n\n";
    std::cerr << app.help();
    return 2;
  }
  return 0;
}

}  // namespace ferrule::cli
