#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/program.h"

/// Programs as text in Python's syntax, which docs/program-text.md describes.
namespace ferrule {

class OpTable;

struct TextOptions {
  /// Writes "..." for the elements of large constants. Such text is for people: it does not parse.
  bool elide_constants = false;
  /// Whether to write where in the user's file each node came from.
  bool origins = true;
};

/// Parsing this text and printing it again gives the same text.
std::string to_text(const Program& program, const TextOptions& options = {});

struct NamedProgram {
  std::string name;
  Program program;
};

/// One verified program for each `def` at the top of the text. An error starts with its line and column.
std::vector<NamedProgram> parse_programs(std::string_view text, const OpTable& ops);
/// For text with exactly one.
Program parse_program(std::string_view text, const OpTable& ops);

}  // namespace ferrule
