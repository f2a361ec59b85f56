#include "cli/program.h"

#include <cstdio>

#include "cli/commands.h"
#include "cli/output.h"
#include "ffi/function.h"
#include "os/descriptor.h"
#include "os/log.h"

namespace ferrule::cli {

int run_program(int count, const char* const* arguments) {
  set_warning_handler(
      [](const std::string& message) { std::fprintf(stderr, "warning: %s\n", printable_lines(message).c_str()); });
  try {
    // Python declares the flags of chat, so the parser here would refuse them.
    if (count > 1 && std::string_view(arguments[1]) == "chat") become_chat({arguments + 2, arguments + count});
    const int status = parse_and_run(count, arguments, [](Command& program) {
      add_run(program);
      add_exec(program);
      add_chat(program);
      add_compile(program);
      add_bench(program);
      add_profile(program);
      add_inspect(program);
      add_verify(program);
      add_opt(program);
      add_list(program);
      add_cache(program);
    });
    if (std::fflush(stdout) != 0) throw resource_error("cannot write the results: {}", system_failure());
    return status;
  } catch (const Exit& exit) {
    return exit.status;
  } catch (...) {
    std::fprintf(stderr, "error: %s\n", printable_lines(ffi::current_error().what()).c_str());
    return 1;
  }
}

}  // namespace ferrule::cli
