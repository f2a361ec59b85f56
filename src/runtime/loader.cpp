#include "runtime/loader.h"

#include "base/error.h"
#include "os/fork.h"
#include "os/memory_file.h"

namespace ferrule::runtime {

LoadedCode::LoadedCode(std::string_view image) {
  const ForkDelay delay;
  library_ = SharedLibrary::open(MemoryFile(image).path());
  if (!library_) throw resource_error("cannot load the model's code: {}", SharedLibrary::failure());
  entry_ = reinterpret_cast<abi::Entry>(library_.find(std::string(abi::entry_name).c_str()));
  if (entry_ == nullptr) {
    library_.close();
    throw model_error("the model's code has no function named {}", abi::entry_name);
  }
}

LoadedCode::~LoadedCode() {
  const ForkDelay delay;
  library_.close();
}

}  // namespace ferrule::runtime
