#include "cli/npz.h"

#include <zip.h>

#include <array>

#include "base/lookalike.h"
#include "cli/npy.h"

namespace ferrule::cli {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
constexpr std::string_view member_suffix = ".npy";

/// A failure of libzip for which there is no archive to ask.
struct OpeningError : zip_error_t {
  OpeningError() { zip_error_init(this); }
  ~OpeningError() { zip_error_fini(this); }
};

/// Reads in pieces, since the size that the archive declares may be false.
std::string read_member(zip_t* archive, int64_t index) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member) throw input_error("{}", zip_strerror(archive));
  std::string contents;
  std::array<char, 1 << 16> piece;
  while (const int64_t count = zip_fread(member.get(), piece.data(), piece.size())) {
    if (count < 0) throw input_error("{}", zip_file_strerror(member.get()));
    contents.append(piece.data(), count);
  }
  return contents;
}

/// `contents` is not read until the archive is closed.
bool add_member(zip_t* archive, const std::string& name, const std::string& contents) {
  zip_source_t* source = zip_source_buffer(archive, contents.data(), contents.size(), 0);
  const int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_OVERWRITE);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
}

}  // namespace

NamedTensors parse_npz(std::string_view contents) {
  if (!contents.starts_with("PK")) refuse_lookalike(contents, "a .npz file", ErrorKind::Input);
  OpeningError failure;
  zip_source_t* source = zip_source_buffer_create(contents.data(), contents.size(), 0, &failure);
  const Archive archive(zip_open_from_source(source, ZIP_RDONLY, &failure), zip_discard);
  if (!archive) {
    zip_source_free(source);
    throw input_error("it is not a .npz file: {}", zip_error_strerror(&failure));
  }
  NamedTensors tensors;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* member = zip_get_name(archive.get(), index, 0);
    if (member == nullptr) throw input_error("{}", zip_strerror(archive.get()));
    std::string_view name = member;
    if (name.ends_with(member_suffix)) name.remove_suffix(member_suffix.size());
    try {
      tensors.emplace_back(name, parse_npy(read_member(archive.get(), index)));
    } catch (const Error& error) {
      throw error.at(member);
    }
  }
  return tensors;
}

void write_npz(const std::string& path, const NamedTensors& tensors) {
  const auto cannot_write = [&](const char* cause) { return resource_error("cannot write \"{}\": {}", path, cause); };
  OpeningError failure;
  zip_source_t* source = zip_source_file_create(path.c_str(), 0, -1, &failure);
  Archive archive(source == nullptr ? nullptr : zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, &failure),
                  zip_discard);
  if (!archive) {
    zip_source_free(source);
    throw cannot_write(zip_error_strerror(&failure));
  }
  std::vector<std::string> members;
  members.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    if (!add_member(archive.get(), name + std::string(member_suffix), members.emplace_back(format_npy(tensor)))) {
      throw cannot_write(zip_strerror(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) throw cannot_write(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
}

}  // namespace ferrule::cli
