#include "cli/commands.h"
#include "ffi/function.h"

int main(int count, char** arguments) {
  using namespace ferrule::cli;
  try {
    return parse_and_run(count, arguments, [](Command& program) {
      add_run(program);
      add_bench(program);
      add_profile(program);
      add_opt(program);
      add_list(program);
    });
  } catch (...) {
    std::fprintf(stderr, "error: %s\n", ferrule::ffi::current_error().what());
    return 1;
  }
}
