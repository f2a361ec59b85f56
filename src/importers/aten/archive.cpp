#include "importers/aten/archive.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/wrong_format.h"
#include "importers/common/zip_archive.h"

namespace ferrule::aten {
namespace {

constexpr std::string_view save_again = "load it with torch.export.load in PyTorch 2.13, and save it again";
constexpr std::string_view fetch_again = "download or export it again";

/// The members of an archive by their paths, less the one folder that holds them all.
class Members {
 public:
  explicit Members(const ModelSource& source) : zip_(ZipArchive::open({source.bytes, source.owner})) {
    if (!zip_) throw model_error("the .pt2 archive is damaged or cut short").with_help(fetch_again);
    for (const ZipArchive::Member& member : zip_->members()) {
      members_.emplace(member.name.substr(member.name.find('/') + 1), member);
    }
  }

  bool contains(const std::string& path) const { return members_.contains(path); }

  /// Weights may share a member, which is checked only once.
  const ZipArchive::Contents& read(const std::string& path) {
    if (const auto found = contents_.find(path); found != contents_.end()) return found->second;
    if (!contains(path)) throw model_error("the .pt2 archive lacks \"{}\"", path).with_help(fetch_again);
    const std::optional<ZipArchive::Contents> contents = zip_->read(members_.at(path));
    if (!contents) throw model_error("\"{}\" in the .pt2 archive is damaged", path).with_help(fetch_again);
    spare_bytes_ += 2 * std::ssize(contents->bytes);
    return contents_[path] = *contents;
  }

  /// Many weights may each repeat one stored element, so that a small archive would fill the memory with their copies.
  void count_copy(int64_t bytes) {
    spare_bytes_ -= bytes;
    if (spare_bytes_ < 0) {
      throw unsupported_error("the weights repeat what is stored too many times")
          .with_help("make expanded weights contiguous before exporting");
    }
  }

  /// `torch.export.save` calls its program "model", and `package_pt2` may store several.
  std::string program_name() const {
    constexpr std::string_view folder = "models/";
    constexpr std::string_view extension = ".json";
    std::vector<std::string> names;
    for (const auto& [path, member] : members_) {
      if (!path.starts_with(folder) || !path.ends_with(extension)) continue;
      names.push_back(path.substr(folder.size(), path.size() - folder.size() - extension.size()));
    }
    if (names.size() == 1) return names.front();
    throw unsupported_error("the .pt2 archive holds {}",
                            names.empty() ? "no exported program, as those of AOTInductor do not"
                                          : fmt::format("several programs: {}", fmt::join(names, ", ")))
        .with_help("save one program with torch.export.save");
  }

 private:
  std::optional<ZipArchive> zip_;
  std::map<std::string, ZipArchive::Member> members_;
  std::map<std::string, ZipArchive::Contents> contents_;
  int64_t spare_bytes_ = int64_t{1} << 28;
};

int64_t whole_number(const Size& size) {
  if (!size.formula.empty() || !size.value || *size.value < 0 || *size.value > max_tensor_bytes) {
    throw model_error("it has a size, stride or offset that is out of range");
  }
  return *size.value;
}

Tensor gathered(DType dtype, const std::vector<int64_t>& shape, std::span<const int64_t> strides, const char* first) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  const int64_t width = bytes_of(dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    int64_t source = 0;
    for (int64_t rest = i, axis = std::ssize(shape) - 1; axis >= 0; rest /= shape[axis--]) {
      source += rest % shape[axis] * strides[axis];
    }
    std::memcpy(tensor.mutable_data() + i * width, first + source * width, width);
  }
  return tensor;
}

Tensor tensor_in(Members& members, const std::string& path, const TensorMeta& meta) {
  const ZipArchive::Contents& storage = members.read(path);
  if (!meta.unsupported.empty()) throw unsupported_error("it is {}", meta.unsupported);
  const int64_t parts = meta.is_complex ? 2 : 1;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  for (const Size& size : meta.sizes) shape.push_back(whole_number(size));
  for (const Size& stride : meta.strides) strides.push_back(whole_number(stride) * parts);
  if (meta.is_complex) {
    shape.push_back(parts);
    strides.push_back(1);
  }
  const int64_t bytes = byte_size(meta.dtype, shape);
  if (bytes == 0) return Tensor::allocate(meta.dtype, shape);

  const int64_t offset = whole_number(meta.offset) * parts;
  __int128_t last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += __int128_t{shape[axis] - 1} * strides[axis];
  if (last >= std::ssize(storage.bytes) / bytes_of(meta.dtype)) {
    throw model_error("it reaches past the {} bytes that are stored for it", storage.bytes.size())
        .with_help("export the model with its real weights, and not on the meta device");
  }
  const char* first = storage.bytes.data() + offset * bytes_of(meta.dtype);
  if (meta.is_contiguous()) return Tensor(meta.dtype, shape, first, storage.owner);
  members.count_copy(bytes);
  return gathered(meta.dtype, shape, strides, first);
}

void add_weights(Members& members, const std::string& kind, const std::string& program, Model& model) {
  const std::string folder = fmt::format("data/{}/", kind);
  if (members.contains(folder + program + ".pt")) {
    throw unsupported_error("its {} are pickled, as in older archives, and Ferrule never unpickles", kind)
        .with_help(save_again);
  }
  for (const Payload& payload :
       read_payloads(members.read(fmt::format("{}{}_{}_config.json", folder, program, kind)).bytes)) {
    if (payload.is_pickled) {
      throw unsupported_error("\"{}\" is pickled, and Ferrule never unpickles", payload.name)
          .with_help("it is a tensor subclass or a custom object: replace it with plain tensors before exporting");
    }
    try {
      model.weights[payload.name] = tensor_in(members, folder + payload.file, payload.meta);
    } catch (const Error& error) {
      throw error.at(fmt::format("the weight \"{}\"", payload.name));
    }
  }
}

}  // namespace

bool is_archive(const ModelSource& source) {
  if (!source.bytes.starts_with("PK\x03\x04")) return false;
  const std::string_view start = source.bytes.substr(0, 512);
  const auto has = [&](std::string_view name) { return start.find(name) != std::string_view::npos; };
  return source.path.extension() == ".pt2" || has("/data/weights/") || has("/data/aotinductor/") ||
         has("/archive_format") || has("serialized_exported_program.json");
}

Model read_archive(const ModelSource& source) {
  Members members(source);
  if (members.contains("serialized_exported_program.json")) {
    throw unsupported_error("its weights are pickled, as in older archives, and Ferrule never unpickles")
        .with_help(save_again);
  }
  if (!members.contains("archive_format")) refuse_wrong_format(source.bytes, "an exported program");
  if (members.read("archive_format").bytes != "pt2" || members.read("archive_version").bytes != "0") {
    throw unsupported_error("the .pt2 archive has a layout that Ferrule does not know")
        .with_help("export it with PyTorch 2.13, or write an ONNX file with torch.onnx.export");
  }
  if (members.contains("byteorder") && members.read("byteorder").bytes != "little") {
    throw unsupported_error("its weights are big-endian").with_help("export it on a little-endian machine");
  }
  const std::string program = members.program_name();
  Model model = read_json(members.read("models/" + program + ".json").bytes);
  add_weights(members, "weights", program, model);
  add_weights(members, "constants", program, model);
  return model;
}

}  // namespace ferrule::aten
