#include "base/wrong_format.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace ferrule {
namespace {

using namespace std::string_view_literals;

/// What a file is, if `mark` stands at `offset`.
struct Signature {
  size_t offset;
  std::string_view mark;
  std::string_view what;
  std::string_view remedy;
};

constexpr std::string_view from_pytorch =
    "load it in PyTorch, and write a .pt2 file with torch.export.export and torch.export.save";
constexpr std::string_view from_others = "export the model to ONNX";

constexpr auto signatures = std::to_array<Signature>({
    {0, "PK\x03\x04", "a zip archive", "unpack it"},
    {0, "\x1f\x8b", "a gzip archive", "unpack it"},
    {257, "ustar\0"sv, "a tar archive", "unpack it"},
    {257, "ustar  \0"sv, "a tar archive", "unpack it"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", from_others},
    {0, "\x80\x03", "a Python pickle, such as a PyTorch checkpoint", from_others},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint", from_others},
    {0, "\x80\x05", "a Python pickle, such as a PyTorch checkpoint", from_others},
    // The length of its header takes 64 bits, and the header is JSON.
    {4, "\0\0\0\0{"sv, "a safetensors checkpoint, which holds weights and no graph", from_others},
    {0, "\x89HDF", "an HDF5 file", from_others},
    {0, "GGUF", "a GGUF file", from_others},
    {4, "TFL3", "a TensorFlow Lite model", from_others},
    {4, "ORTM", "a model in ONNX Runtime's own format", "use the .onnx file that it was made from"},
    {0, "\x93NUMPY", "one NumPy array", "give an array as an input, with -i NAME=FILE"},
    {0, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv, "a file that starts with zeros, as an unfinished download may",
     "download it again"},
});

Error mistaken(std::string_view what, std::string_view expected, ErrorKind kind) {
  return ErrorMaker{kind}("this is {}, not {}", what, expected);
}

bool is_markup(std::string_view bytes) {
  std::string start(bytes.substr(0, 256));
  start.erase(0, start.find_first_not_of("\xef\xbb\xbf \t\r\n"));
  for (char& letter : start) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  constexpr auto openings = std::to_array<std::string_view>({"<!doctype ", "<html", "<head>", "<?xml ", "<!-- "});
  return std::ranges::any_of(openings, [&](std::string_view opening) { return start.starts_with(opening); });
}

/// OpenVINO's XML has one element, `net`.
bool is_openvino_graph(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 1024);
  const size_t net = start.find("<net ");
  return net != start.npos && (net == 0 || is_markup(bytes)) && start.find("<layers", net) != start.npos;
}

/// ONNX's own syntax, protobuf's text format and JSON all start with a field of the model, by name.
bool is_onnx_text(std::string_view bytes) {
  const auto skip = [&](std::string_view characters) {
    bytes.remove_prefix(std::min(bytes.find_first_not_of(characters), bytes.size()));
  };
  for (skip("\xef\xbb\xbf \t\r\n"); bytes.starts_with('#'); skip(" \t\r\n")) {
    bytes.remove_prefix(std::min(bytes.find('\n'), bytes.size()));
  }
  skip("<{\" \t\r\n");
  constexpr auto fields = std::to_array<std::string_view>(
      {"ir_version", "irVersion", "opset_import", "opsetImport", "producer_name", "producerName"});
  const auto* field = std::ranges::find_if(fields, [&](std::string_view name) { return bytes.starts_with(name); });
  if (field == fields.end()) return false;
  bytes.remove_prefix(field->size());
  skip("\" ");
  return bytes.starts_with(':') || bytes.starts_with('{');
}

/// The first member of the archive that torch.save writes is "NAME/data.pkl". In TorchScript's it is "NAME/data/0".
bool is_pytorch_archive(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 300);
  return start.starts_with("PK\x03\x04") &&
         (start.find("/data.pkl") != start.npos || start.find("/data/0") != start.npos);
}

}  // namespace

void refuse_placeholder(std::string_view bytes, std::string_view expected, ErrorKind kind) {
  if (bytes.starts_with("version https://git-lfs")) {
    throw mistaken("a Git LFS pointer", expected, kind).with_help("fetch the real file with `git lfs pull`");
  }
  if (is_markup(bytes)) {
    throw mistaken("an HTML web page or other markup", expected, kind)
        .with_help("download the raw file, not the page that shows it");
  }
}

void refuse_wrong_format(std::string_view bytes, std::string_view expected, ErrorKind kind) {
  if (is_openvino_graph(bytes)) {
    throw mistaken("a model in OpenVINO's own format (IR)", expected, kind)
        .with_help("use the ONNX or Paddle file that it was converted from");
  }
  if (is_onnx_text(bytes)) {
    throw mistaken("an ONNX model in a text format", expected, kind)
        .with_help("save it in the binary format: onnx.save(onnx.load(PATH), \"model.onnx\")");
  }
  refuse_placeholder(bytes, expected, kind);
  if (bytes.empty()) throw mistaken("an empty file", expected, kind).with_help("download or export it again");
  if (is_pytorch_archive(bytes)) throw mistaken("a PyTorch checkpoint", expected, kind).with_help(from_pytorch);
  for (const auto& [offset, mark, what, remedy] : signatures) {
    if (offset < bytes.size() && bytes.substr(offset).starts_with(mark)) {
      throw mistaken(what, expected, kind).with_help(remedy);
    }
  }
}

}  // namespace ferrule
