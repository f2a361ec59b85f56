#include <cstdio>

#include "base/descriptor.h"
#include "cli/commands.h"
#include "ffi/function.h"

int main(int count, char** arguments) {
  using namespace ferrule::cli;
  try {
    const int status = parse_and_run(count, arguments, [](Command& program) {
      add_run(program);
      add_bench(program);
      add_profile(program);
      add_opt(program);
      add_list(program);
    });
    if (std::fflush(stdout) != 0)
      throw ferrule::resource_error("cannot write the results: {}", ferrule::system_failure());
    return status;
  } catch (...) {
    std::fprintf(stderr, "error: %s\n", ferrule::ffi::current_error().what());
    return 1;
  }
}
