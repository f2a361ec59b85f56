#include "codegen/llvm/machine.h"

#include <lld/Common/Driver.h>

#include <array>
#include <future>

#include "base/error.h"
#include "os/memory_file.h"

LLD_HAS_DRIVER(elf)

namespace ferrule::codegen {
namespace {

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

/// With no second thread to empty it, the pipe must hold the whole image. That is smaller than the objects but for its
/// headers and padding.
void make_room_in(const Pipe& pipe, size_t object_bytes) {
  constexpr size_t overhead_bytes = 256 << 10;
  if (pipe.reserve(object_bytes + overhead_bytes)) return;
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
  const std::string archive = archive_of(objects);
  const MemoryFile input(archive);

  // The output is a pipe because for a regular file lld makes a temporary one and takes over the process's signals.
  Pipe output;
  const auto link = [&] {
    run_lld(input.path(), output.path_to_write());
    output.stop_writing();
  };
  // Some of lld's memory is freed only when its thread ends.
  std::future<void> linking = std::async(std::launch::async | std::launch::deferred, link);
  const bool has_thread = linking.wait_for(std::chrono::seconds(0)) != std::future_status::deferred;
  if (!has_thread) make_room_in(output, archive.size());

  std::string image;
  // If lld fails, or a spawned process holds the pipe open, its end does not come.
  for (bool has_writer = true; has_writer; output.append_available(image)) {
    if (linking.wait_for(std::chrono::seconds(0)) != std::future_status::timeout) break;
    has_writer = output.wait(std::chrono::milliseconds(10));
  }
  linking.get();
  output.append_available(image);
  return image;
}

}  // namespace ferrule::codegen
