#include "os/memory_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/error.h"

namespace ferrule {
namespace {

Error no_room() { return resource_error("cannot make room for the model's code: {}", system_failure()); }

}  // namespace

MemoryFile::MemoryFile(std::string_view contents) : file_(::memfd_create("ferrule-model", MFD_CLOEXEC)) {
  if (!file_ || !file_.write_all(contents)) throw no_room();
}

// glibc hands out a library again when it is asked for the same path, and a descriptor's number is soon reused. So the
// path also spells out the file's inode: "./" for each 1 and "/" for each 0.
std::string MemoryFile::path() const {
  struct stat status = {};
  if (::fstat(file_.number(), &status) != 0) throw no_room();
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = status.st_ino; bits != 0; bits /= 2) path += bits % 2 == 1 ? "./" : "/";
  return path + std::to_string(file_.number());
}

Pipe::Pipe() {
  std::array ends = {-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw no_room();
  reading_.emplace(ends[0]);
  writing_.emplace(ends[1]);
}

bool Pipe::reserve(size_t bytes) const { return ::fcntl(reading_->number(), F_SETPIPE_SZ, bytes) >= 0; }

bool Pipe::wait(std::chrono::milliseconds longest) const {
  pollfd event = {reading_->number(), POLLIN};
  ::poll(&event, 1, static_cast<int>(longest.count()));
  return (event.revents & POLLHUP) == 0;
}

void Pipe::append_available(std::string& bytes) const {
  std::array<char, 1 << 16> chunk;
  for (ssize_t count = 0; (count = ::read(reading_->number(), chunk.data(), chunk.size())) > 0;) {
    bytes.append(chunk.data(), count);
  }
}

}  // namespace ferrule
