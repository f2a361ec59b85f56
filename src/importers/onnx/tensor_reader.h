#pragma once

#include <map>
#include <string>
#include <string_view>

#include "importers/import.h"

namespace ferrule::onnx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads the tensors of one model. Where their bytes need no unpacking they stay in the model or in its data files.
class TensorReader {
 public:
  struct Bytes {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  explicit TensorReader(const ModelSource& source) : source_(source) {}

  /// A TensorProto.
  NamedTensor read(std::string_view message);
  /// The same, unless the source gives another value for it.
  NamedTensor read_initializer(std::string_view message);
  /// A SparseTensorProto, made dense.
  NamedTensor read_sparse(std::string_view message);
  /// The elements of a TensorProto as its field `raw_data` would hold them, from wherever they are. Nothing if they are
  /// in the message's typed fields.
  std::optional<Bytes> raw_data(std::string_view message, bool is_initializer);

 private:
  Bytes external_bytes(const std::map<std::string, std::string>& entries, int64_t needed);
  Bytes data_file(const std::string& location);

  const ModelSource& source_;
};

/// A StringStringEntryProto.
std::pair<std::string, std::string> read_entry(std::string_view message);

}  // namespace ferrule::onnx
