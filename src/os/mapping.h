#pragma once

#include <atomic>
#include <cstddef>
#include <span>

#include "os/regular_file.h"

/// Mapping a file that someone else may truncate, as `cp` does to the file that it replaces. Touching a page past the
/// new end raises SIGBUS.
namespace ferrule {

/// The first bytes of a file, mapped privately.
class Mapping {
 public:
  Mapping(const RegularFile& file, size_t size, bool is_writable = false);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  /// What is not in the page cache yet is then read in huge pages, where the file system has them.
  void prefer_huge_pages() const;
  /// Whether a BusErrorTrap has caught a fault in it. It then holds zeros for good.
  bool has_faulted() const { return has_faulted_; }

 private:
  friend class BusErrorTrap;

  std::span<std::byte> bytes_;
  std::atomic<bool> has_faulted_ = false;
};

/// While any of these lives, a fault in a Mapping replaces its pages by zeros, and the thread carries on. Any other
/// SIGBUS goes to the program's own handler, which is put back when the last trap ends.
class BusErrorTrap {
 public:
  BusErrorTrap();
  BusErrorTrap(const BusErrorTrap&) = delete;
  BusErrorTrap& operator=(const BusErrorTrap&) = delete;
  ~BusErrorTrap();

  /// For the signal's handler. Returns false if `address` is in no Mapping.
  static bool repair(const void* address);

 private:
  bool was_blocked_;
};

}  // namespace ferrule
