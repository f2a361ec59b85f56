#include <fmt/format.h>

#include "cli/commands.h"
#include "driver/builtins.h"
#include "graph/op_table.h"
#include "importers/importer.h"
#include "ops/ops.h"
#include "plugin_api/backends.h"
#include "plugin_api/plugins.h"
#include "target/target.h"

namespace ferrule::cli {
namespace {

/// Those of each format, then Ferrule's own with their fields.
std::vector<std::string> operator_lines() {
  std::vector<std::string> lines;
  for (const SupportedOperator& op : supported_operators(driver::registry())) {
    lines.push_back(fmt::format("{:14} {}{}", op.family, op.name, op.remark));
  }
  for (const std::string& name : driver::registry().names("op."))
    lines.push_back(fmt::format("{:14} {}", "plugin", name));
  for (const auto& [name, op] : ops::builtin_ops().all()) {
    std::vector<std::string_view> fields;
    for (const NamedAttribute& attribute : op.attributes()) fields.push_back(attribute.name);
    lines.push_back(fmt::format("{:14} {}({})", op.form() == OpForm::Composite ? "composite" : "primitive", name,
                                fmt::join(fields, ", ")));
  }
  return lines;
}

/// Each with its library's version, or with why it cannot be used.
std::vector<std::string> backend_lines() {
  std::vector<std::string> lines = {fmt::format("{:14} built in", "native")};
  for (const std::string& name : plugin_api::backend_names(driver::registry())) {
    try {
      lines.push_back(fmt::format("{:14} {}", name, plugin_api::backend_named(driver::registry(), name).version()));
    } catch (const Error& error) {
      lines.push_back(fmt::format("{:14} unavailable: {}", name, error.what()));
    }
  }
  return lines;
}

std::vector<std::string> lines_for(std::string_view subject) {
  if (subject == "ops") return operator_lines();
  if (subject == "backends") return backend_lines();
  if (subject == "targets") return target_names();
  return driver::registry().names(subject == "passes" ? plugin_api::pass_prefix : "");
}

}  // namespace

void add_list(Command& program) {
  const auto subject = std::make_shared<std::string>();
  Command command = program.subcommand("list", "List what Ferrule offers");
  command.positional("SUBJECT", *subject, "What to list", {"ops", "passes", "backends", "functions", "targets"});
  declare_plugins(command);
  command.action([subject] {
    for (const std::string& line : lines_for(*subject)) fmt::print("{}\n", line);
  });
}

}  // namespace ferrule::cli
