#pragma once

#include <chrono>
#include <optional>

#include "os/descriptor.h"

/// Paths that touch no disk, for the linker and the dynamic loader, which take nothing but files.
namespace ferrule {

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents);

  /// No other file has this path for as long as this one is open or mapped.
  std::string path() const;

 private:
  Descriptor file_;
};

/// Reading never blocks.
class Pipe {
 public:
  Pipe();

  std::string path_to_write() const { return writing_->path(); }
  void stop_writing() { writing_.reset(); }
  /// Returns whether so many bytes can now be written while nobody reads.
  bool reserve(size_t bytes) const;

  /// Waits until there is something to read. Returns false once there are no writers.
  bool wait(std::chrono::milliseconds longest) const;
  void append_available(std::string& bytes) const;

 private:
  std::optional<Descriptor> reading_;
  std::optional<Descriptor> writing_;
};

}  // namespace ferrule
