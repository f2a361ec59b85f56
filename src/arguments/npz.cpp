#include <minizip/zip.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "arguments/array_files.h"
#include "base/wrong_format.h"
#include "importers/common/zip_archive.h"
#include "os/atomic_file.h"

namespace ferrule::arguments {
namespace {

constexpr std::string_view member_suffix = ".npy";
constexpr size_t longest_name = UINT16_MAX;

bool add_member(zipFile archive, const std::string& name, std::string_view contents) {
  constexpr int stored = 0;
  constexpr uLong name_is_utf8 = 1 << 11;
  constexpr size_t largest_piece = 1 << 30;
  const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  int status = zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, stored, 0, 0, 0,
                                       0, 0, nullptr, 0, 0, name_is_utf8, /*zip64=*/1);
  for (size_t done = 0; status == ZIP_OK && done < contents.size(); done += largest_piece) {
    const std::string_view piece = contents.substr(done, largest_piece);
    status = zipWriteInFileInZip(archive, piece.data(), piece.size());
  }
  return status == ZIP_OK && zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

NamedTensors parse_npz(std::string_view contents) {
  if (!contents.starts_with("PK")) refuse_wrong_format(contents, "a .npz file", ErrorKind::Input);
  if (contents.starts_with("PK\5\6")) return {};  // minizip refuses an archive with no members.
  const std::optional<ZipArchive> archive = ZipArchive::open({contents});
  if (!archive) throw input_error("it is not a .npz file, or it is cut short");
  NamedTensors tensors;
  for (const ZipArchive::Member& member : archive->members()) {
    std::string_view name = member.name;
    if (name.ends_with(member_suffix)) name.remove_suffix(member_suffix.size());
    try {
      const std::optional<ZipArchive::Contents> array = archive->read(member);
      if (!array) throw input_error("the .npz file is damaged, or compressed in a way that NumPy does not write");
      tensors.emplace_back(name, parse_npy(array->bytes));
    } catch (const Error& error) {
      throw error.at(member.name);
    }
  }
  return tensors;
}

void write_npz(const std::string& path, const NamedTensors& tensors) {
  const auto cannot_write = [&](std::string_view cause) {
    return resource_error("cannot write \"{}\": {}", path, cause);
  };
  std::vector<std::pair<std::string, std::string>> members;
  for (const auto& [name, tensor] : tensors) {
    members.emplace_back(name + std::string(member_suffix), format_npy(tensor));
    if (members.back().first.size() > longest_name) {
      throw cannot_write(fmt::format("an output's name is too long for a .npz file, where the limit is {} bytes",
                                     longest_name - member_suffix.size()));
    }
  }
  AtomicFile file(path);
  zipFile archive = zipOpen64(file.temporary().c_str(), APPEND_STATUS_CREATE);
  if (archive == nullptr) throw cannot_write(std::strerror(errno));
  const bool has_all = std::ranges::all_of(
      members, [&](const auto& member) { return add_member(archive, member.first, member.second); });
  if (zipClose(archive, nullptr) != ZIP_OK || !has_all) throw cannot_write(std::strerror(errno));
  file.finish(/*is_durable=*/false);
}

}  // namespace ferrule::arguments
