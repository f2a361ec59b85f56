// The field numbers are those of onnx.proto.

#include "importers/onnx/writer.h"

#include <protozero/pbf_writer.hpp>

#include <algorithm>

#include "importers/common/wire.h"
#include "importers/onnx/holders.h"
#include "importers/onnx/tensor_reader.h"
#include "os/atomic_file.h"

namespace ferrule::onnx {
namespace {

/// The fields of a TensorProto that hold its elements, or say where they are.
bool is_data_field(uint32_t number) { return (number >= 4 && number <= 14 && number != 8 && number != 12); }

void add_bytes(std::string& message, uint32_t number, std::string_view bytes) {
  if (message.size() + bytes.size() > INT32_MAX) {
    throw unsupported_error("it would be over the 2 GiB that an ONNX file can hold")
        .with_help("name a file for its external data");
  }
  protozero::pbf_writer(message).add_bytes(number, bytes.data(), bytes.size());
}

class ModelWriter {
 public:
  ModelWriter(const ModelSource& source, const std::filesystem::path& folder, const DataFile& data)
      : tensors_(source), data_(data) {
    if (!data.name.empty()) data_file_.emplace(folder / data.name);
  }

  std::string rewritten(std::string_view message, Holder holder) {
    std::string copy;
    for (Fields field(message); field.next();) {
      const uint32_t number = field.number();
      const auto is_this = [&](const Holding& holding) { return holding.outer == holder && holding.field == number; };
      if (const auto* holding = std::ranges::find_if(holdings, is_this); holding != holdings.end()) {
        add_bytes(copy, number, rewritten(field.bytes(), holding->inner));
      } else if (number == 5 && (holder == Holder::Graph || holder == Holder::Attribute)) {
        add_bytes(copy, number, rewritten_tensor(field.bytes(), /*is_initializer=*/holder == Holder::Graph));
      } else {
        copy += field.encoded();
      }
    }
    return copy;
  }

  void finish() {
    if (data_file_) data_file_->finish(/*is_durable=*/false);
  }

 private:
  std::string rewritten_tensor(std::string_view message, bool is_initializer) {
    const std::optional<TensorReader::Bytes> raw = tensors_.raw_data(message, is_initializer);
    if (!raw) return std::string(message);
    std::string copy;
    for (Fields field(message); field.next();) {
      if (!is_data_field(field.number())) copy += field.encoded();
    }
    if (data_file_ && std::ssize(raw->bytes) >= data_.least_bytes) {
      store_outside(copy, raw->bytes);
    } else {
      add_bytes(copy, 9, raw->bytes);
    }
    return copy;
  }

  void store_outside(std::string& tensor, std::string_view bytes) {
    const auto add_entry = [&](std::string_view key, const std::string& value) {
      std::string entry;
      add_bytes(entry, 1, key);
      add_bytes(entry, 2, value);
      add_bytes(tensor, 13, entry);
    };
    add_entry("location", data_.name);
    add_entry("offset", std::to_string(data_bytes_));
    add_entry("length", std::to_string(bytes.size()));
    protozero::pbf_writer(tensor).add_enum(14, 1);
    data_file_->append(bytes);
    data_bytes_ += bytes.size();
  }

  TensorReader tensors_;
  const DataFile& data_;
  std::optional<AtomicFile> data_file_;
  size_t data_bytes_ = 0;
};

}  // namespace

void write_model(const ModelSource& source, const std::filesystem::path& path, const DataFile& data) {
  ModelWriter writer(source, path.parent_path(), data);
  AtomicFile file(path);
  file.append(writer.rewritten(source.bytes, Holder::Model));
  writer.finish();
  file.finish(/*is_durable=*/false);
}

}  // namespace ferrule::onnx
