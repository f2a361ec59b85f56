#include "os/process.h"

#include <unistd.h>

#include <cstdlib>

namespace ferrule {

int process_id() { return ::getpid(); }
int thread_id() { return ::gettid(); }

void become(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = const_cast<char*>(command[i].c_str());
  ::execvp(words.front(), words.data());
}

}  // namespace ferrule
