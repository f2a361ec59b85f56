#pragma once

#include <filesystem>
#include <string>

#include "os/model_files.h"

namespace ferrule::onnx {

/// Where the larger tensors of a saved model go.
struct DataFile {
  std::string name;  ///< In the model's folder. If it is empty they stay in the model.
  int64_t least_bytes = 1024;
};

/// Writes the source's model so that it needs nothing else: not its old data files, nor what the source supplies. The
/// model must have been read without an error.
void write_model(const ModelSource& source, const std::filesystem::path& path, const DataFile& data);

}  // namespace ferrule::onnx
