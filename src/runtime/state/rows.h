#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/function_ref.h"

/// The work of the services that update a state. Where `to` is not `past`, the past is copied there first.
namespace ferrule::runtime {

/// Is given each part of the past that is about to be overwritten.
using SaveRows = FunctionRef<void(std::span<std::byte>)>;

struct AppendedRows {
  std::byte* to;
  const std::byte* past;
  const std::byte* rows;
  /// For each equal share of the lines, how many of the past's rows it keeps. With none, all are kept.
  std::span<const int64_t> starts;
  int64_t lines;
  // Rows in each line.
  int64_t past_length;
  int64_t count;
  int64_t length;
  int64_t capacity;
  int64_t row_bytes;

  /// Rows that follow the appended ones are zeros, but those of a past that is updated in place are left alone.
  void write(SaveRows save) const;
};

struct ReplacedRows {
  std::byte* to;
  const std::byte* past;
  const std::byte* rows;
  std::span<const int64_t> positions;  ///< Each is held inside the length.
  int64_t length;
  int64_t row_bytes;

  void write(SaveRows save) const;
};

}  // namespace ferrule::runtime
