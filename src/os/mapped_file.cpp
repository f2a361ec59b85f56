#include "os/mapped_file.h"

#include <algorithm>
#include <cstring>

#include "os/mapping.h"

namespace ferrule {
namespace {

/// A deleter of its own type, by which an owner is recognised.
struct Close {
  void operator()(const MappedFile* file) const { delete file; }
};

/// Notices that a file has been emptied, even if it has since been renamed, or given its old size and time as by
/// `cp -p`. Linux then drops the private copies of its pages too, and with them a mark that was written to one.
class TruncationCanary {
 public:
  explicit TruncationCanary(const RegularFile& file)
      : page_(file, file.stamp().size == 0 ? 0 : sizeof mark, /*is_writable=*/true) {
    const BusErrorTrap trap;
    std::copy_n(reinterpret_cast<const std::byte*>(&mark), page_.bytes().size(), page_.bytes().data());
  }

  bool is_alive() const {
    if (page_.bytes().empty()) return true;
    const BusErrorTrap trap;
    return std::memcmp(page_.bytes().data(), &mark, sizeof mark) == 0 && !page_.has_faulted();
  }

 private:
  /// Any number with which no file is likely to start.
  static constexpr uint64_t mark = 0x9e3779b97f4a7c15;

  Mapping page_;
};

}  // namespace

struct MappedFile::State {
  explicit State(const RegularFile& file)
      : path(file.path()), stamp(file.stamp()), canary(file), contents(file, stamp.size) {}

  std::filesystem::path path;
  FileStamp stamp;
  TruncationCanary canary;
  Mapping contents;
};

MappedFile::MappedFile(const std::filesystem::path& path) : state_(std::make_unique<State>(RegularFile(path))) {}

MappedFile::~MappedFile() = default;

std::shared_ptr<const MappedFile> MappedFile::open(const std::filesystem::path& path) {
  return {new MappedFile(path), Close()};
}

const MappedFile* MappedFile::behind(const std::shared_ptr<const void>& owner) {
  return std::get_deleter<Close>(owner) == nullptr ? nullptr : static_cast<const MappedFile*>(owner.get());
}

std::span<const std::byte> MappedFile::bytes() const { return state_->contents.bytes(); }

bool MappedFile::has_changed() const {
  const FileStamp now = FileStamp::of(state_->path);
  if (now.is_same_file(state_->stamp) && now != state_->stamp) return true;
  return state_->contents.has_faulted() || !state_->canary.is_alive();
}

bool MappedFile::is_at(const std::filesystem::path& path) const {
  return FileStamp::of(path).is_same_file(state_->stamp);
}

}  // namespace ferrule
