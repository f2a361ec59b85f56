#pragma once

#include "cli/parser.h"

/// Each function declares one command and what it does. A command reports failure by throwing an Error.
namespace ferrule::cli {

/// What a command throws to end with a status of its own, once it has said why.
struct Exit {
  int status;
};

void add_run(Command& program);
void add_exec(Command& program);
void add_chat(Command& program);
void add_compile(Command& program);
void add_bench(Command& program);
void add_profile(Command& program);
void add_inspect(Command& program);
void add_verify(Command& program);
void add_opt(Command& program);
void add_list(Command& program);
void add_cache(Command& program);

/// Makes this process the Python package's chat, which reads `words` itself.
[[noreturn]] void become_chat(std::span<const char* const> words);

/// Adds --plugins, which loads each one as it is read.
void declare_plugins(Command& command);

}  // namespace ferrule::cli
