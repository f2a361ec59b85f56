#pragma once

#include <string>
#include <string_view>

#include "os/shared_library.h"
#include "runtime/abi.h"

namespace ferrule::runtime {

/// Generated code, mapped into the process for as long as this lives.
class LoadedCode {
 public:
  /// `image` is an ELF shared object. It is copied, no file is written, and no descriptor stays open.
  explicit LoadedCode(std::string_view image);
  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;
  ~LoadedCode();

  abi::Entry entry() const { return entry_; }

 private:
  SharedLibrary library_;
  abi::Entry entry_ = nullptr;
};

}  // namespace ferrule::runtime
