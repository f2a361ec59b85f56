#include "cli/program.h"

int main(int count, char** arguments) { return ferrule::cli::run_program(count, arguments); }
