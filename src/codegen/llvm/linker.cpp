#include "codegen/llvm/linker.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <future>
#include <optional>

#include "base/error.h"

LLD_HAS_DRIVER(elf)

namespace ferrule::codegen {
namespace {

Error system_failure() { return resource_error("cannot link the generated code: {}", std::strerror(errno)); }

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {
    if (number < 0) throw system_failure();
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }
  std::string path() const { return fmt::format("/proc/self/fd/{}", number_); }

 private:
  int number_;
};

/// Many objects as one file, so that a large model does not run out of descriptors.
std::string archive_of(const std::vector<std::string>& objects) {
  std::string archive = "!<arch>\n";
  for (size_t i = 0; i < objects.size(); ++i) {
    // Name, time, owner, group, mode and size.
    archive +=
        fmt::format("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", fmt::format("{}.o/", i), 0, 0, 0, 644, objects[i].size());
    archive += objects[i];
    archive.append(archive.size() % 2, '\n');
  }
  return archive;
}

void write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file.number(), bytes.data(), bytes.size());
    if (written < 0) throw system_failure();
    bytes.remove_prefix(written);
  }
}

void read_available(const Descriptor& pipe, std::string& bytes) {
  std::array<char, 1 << 16> chunk;
  for (ssize_t count = 0; (count = read(pipe.number(), chunk.data(), chunk.size())) > 0;) {
    bytes.append(chunk.data(), count);
  }
}

/// With no second thread to empty it, the pipe must hold the whole image. That is smaller than the objects but for its
/// headers and padding.
void make_room_in(const Descriptor& pipe, size_t object_bytes) {
  constexpr size_t overhead_bytes = 256 << 10;
  if (fcntl(pipe.number(), F_SETPIPE_SZ, object_bytes + overhead_bytes) >= 0) return;
  throw resource_error("cannot start a thread, which linking {} bytes of code needs", object_bytes)
      .with_help("raise the limit on processes, or load a .frl file that was compiled elsewhere");
}

void run_lld(const std::string& input, const std::string& output) {
  const std::array arguments = {
      "ld.lld",           "-shared",       "--no-undefined",  "-Bsymbolic",  "--threads=1", "--error-limit=0",
      "--hash-style=gnu", "-znoexecstack", "--whole-archive", input.c_str(), "-o",          output.c_str()};
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0) throw internal_error("cannot link the generated code: {}", messages);
}

}  // namespace

std::string link_shared_object(const std::vector<std::string>& objects) {
  const Descriptor input(memfd_create("ferrule-objects", MFD_CLOEXEC));
  const std::string archive = archive_of(objects);
  write_all(input, archive);

  // The output is a pipe because for a regular file lld makes a temporary one and takes over the process's signals.
  std::array ends = {-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw system_failure();
  const Descriptor reading(ends[0]);
  std::optional<Descriptor> writing(ends[1]);
  const auto link = [&] {
    run_lld(input.path(), writing->path());
    writing.reset();
  };
  // Some of lld's memory is freed only when its thread ends.
  std::future<void> linking = std::async(std::launch::async | std::launch::deferred, link);
  const bool has_thread = linking.wait_for(std::chrono::seconds(0)) != std::future_status::deferred;
  if (!has_thread) make_room_in(reading, archive.size());

  std::string image;
  // If lld fails, or a spawned process holds the pipe open, its end does not come.
  for (pollfd event = {reading.number(), POLLIN}; (event.revents & POLLHUP) == 0; read_available(reading, image)) {
    if (linking.wait_for(std::chrono::seconds(0)) != std::future_status::timeout) break;
    poll(&event, 1, /*timeout=*/10);
  }
  linking.get();
  read_available(reading, image);
  return image;
}

}  // namespace ferrule::codegen
