#pragma once

#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "runtime/abi.h"

namespace ferrule::runtime {

/// Generated code, mapped into the process for as long as this lives.
class LoadedCode {
 public:
  /// `image` is an ELF shared object. It is copied, and no file is written.
  explicit LoadedCode(std::string_view image);
  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;
  ~LoadedCode();

  abi::Entry entry() const { return entry_; }

 private:
  /// glibc knows a library by its path, which holds this number. Were it closed, the next library to get the number
  /// would be handed this one's code.
  Descriptor file_;
  void* library_ = nullptr;
  abi::Entry entry_ = nullptr;
};

}  // namespace ferrule::runtime
