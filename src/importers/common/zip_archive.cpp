#include "importers/common/zip_archive.h"

#include <minizip/unzip.h>

#include <array>
#include <cstdio>

namespace ferrule {
namespace {

/// Null if `contents` is no zip archive.
unzFile open_in_memory(std::string_view contents) {
  zlib_filefunc64_def stdio;
  fill_fopen64_filefunc(&stdio);
  stdio.zopen64_file = [](void*, const void* name, int) -> void* {
    const auto& bytes = *static_cast<const std::string_view*>(name);
    return fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "r");
  };
  return unzOpen2_64(&contents, &stdio);
}

/// Reads in pieces, since the size that the archive declares may be false.
std::optional<ZipArchive::Contents> inflate_current(unzFile reader) {
  const auto contents = std::make_shared<std::string>();
  std::array<char, 1 << 16> piece;
  while (const int count = unzReadCurrentFile(reader, piece.data(), piece.size())) {
    if (count < 0) return std::nullopt;
    contents->append(piece.data(), count);
  }
  return ZipArchive::Contents{*contents, contents};
}

}  // namespace

std::optional<ZipArchive> ZipArchive::open(Contents archive) {
  unzFile reader = open_in_memory(archive.bytes);
  if (reader == nullptr) return std::nullopt;
  ZipArchive opened;
  opened.archive_ = std::move(archive);
  opened.reader_ = {reader, unzClose};
  std::string name(UINT16_MAX, '\0');
  for (int status = unzGoToFirstFile(reader); status != UNZ_END_OF_LIST_OF_FILE; status = unzGoToNextFile(reader)) {
    unz_file_info64 info;
    unz64_file_pos position;
    if (status != UNZ_OK || unzGetFilePos64(reader, &position) != UNZ_OK ||
        unzGetCurrentFileInfo64(reader, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
      return std::nullopt;
    }
    opened.members_.push_back(
        {name.substr(0, info.size_filename), position.pos_in_zip_directory, position.num_of_file});
  }
  return opened;
}

std::optional<ZipArchive::Contents> ZipArchive::read(const Member& member) const {
  unzFile reader = reader_.get();
  const unz64_file_pos position{member.directory_offset, member.number};
  unz_file_info64 info;
  if (unzGoToFilePos64(reader, &position) != UNZ_OK ||
      unzGetCurrentFileInfo64(reader, &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
      unzOpenCurrentFile(reader) != UNZ_OK) {
    return std::nullopt;
  }
  std::optional<Contents> contents;
  if (info.compression_method != 0) {
    contents = inflate_current(reader);
  } else if (const uint64_t start = unzGetCurrentFileZStreamPos64(reader); start <= archive_.bytes.size()) {
    contents = {archive_.bytes.substr(start, info.uncompressed_size), archive_.owner};
  }
  unzCloseCurrentFile(reader);
  if (!contents || contents->bytes.size() != info.uncompressed_size) return std::nullopt;
  const auto* data = reinterpret_cast<const Bytef*>(contents->bytes.data());
  return crc32_z(0, data, contents->bytes.size()) == info.crc ? contents : std::nullopt;
}

}  // namespace ferrule
