#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "base/function_ref.h"
#include "runtime/bundle.h"

/// Writing and reading .frl files, which docs/format.md specifies.
namespace ferrule::runtime {

/// Whether the bytes start as a .frl file does.
bool is_frl(std::string_view bytes);

/// Hands the file to `write` piece by piece. Throws, having written nothing, for a model that no file can hold.
void write_frl(const Bundle& bundle, FunctionRef<void(std::string_view piece)> write);
std::string frl_bytes(const Bundle& bundle);
/// How many bytes that would be. It is quick, as few weights are read.
int64_t frl_size(const Bundle& bundle);

struct SaveOptions {
  bool is_private = false;  ///< Whether a new file is closed to other users.
  bool is_durable = true;   ///< Whether to wait until the disk has it.
};

/// The path leads to the old file or the whole new one at every moment, and models loaded from the old one carry on.
void save_frl(const Bundle& bundle, const std::filesystem::path& path, const SaveOptions& options = {});

// The readers are safe on any bytes. They check every one, and load no code.

/// Where the weights of a file are kept.
enum class WeightStorage : uint8_t {
  Copied,  ///< Nothing that happens to the file affects the model.
  Mapped,  ///< Processes share them, and the file must not be written to in place.
};

Bundle read_frl(const std::filesystem::path& path, WeightStorage storage);

/// If `owner` is given and `bytes` are aligned, the weights view them. Otherwise the weights are copied.
Bundle read_frl_bytes(std::string_view bytes, std::shared_ptr<const void> owner = nullptr);

}  // namespace ferrule::runtime
