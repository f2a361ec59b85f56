#pragma once

#include <filesystem>
#include <string_view>

namespace ferrule {
class Program;
}

namespace ferrule::driver {

/// A folder that receives the stages of one compile as numbered files.
class Dump {
 public:
  /// With an empty path it is the folder that FERRULE_DUMP names, if any.
  explicit Dump(std::filesystem::path folder = {});
  /// One that receives nothing, whatever FERRULE_DUMP says.
  static Dump none();

  explicit operator bool() const { return !folder_.empty(); }
  void write(std::string_view stage, std::string_view extension, std::string_view text);
  /// Does nothing if there is no folder.
  void write(std::string_view stage, const Program& program);
  /// Throws if a stage could be written over `source`.
  void refuse_overwriting(const std::filesystem::path& source) const;
  bool is_empty() const { return count_ == 0; }

 private:
  std::filesystem::path folder_;
  int count_ = 0;
};

}  // namespace ferrule::driver
