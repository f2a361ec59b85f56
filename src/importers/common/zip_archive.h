#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

/// A zip archive in memory.
class ZipArchive {
 public:
  struct Member {
    std::string name;
    uint64_t directory_offset = 0;
    uint64_t number = 0;
  };
  struct Contents {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  /// Nothing if the bytes are no zip archive, or its directory is damaged or cut off.
  static std::optional<ZipArchive> open(Contents archive);

  const std::vector<Member>& members() const { return members_; }
  /// Nothing if the member is damaged. One that is not compressed is a view of the archive.
  std::optional<Contents> read(const Member& member) const;

 private:
  Contents archive_;
  std::shared_ptr<void> reader_;
  std::vector<Member> members_;
};

}  // namespace ferrule
