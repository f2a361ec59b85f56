#pragma once

#include <map>

#include "bridges/subgraph.h"
#include "bridges/version.h"
#include "ffi/function.h"

namespace ferrule::bridges {

/// A vendor's library, with its converters. docs/backends.md says what each of its functions does.
class Backend {
 public:
  /// What one model asks of it.
  struct Settings {
    int threads = 1;
    std::map<std::string, std::string> options;
  };
  using Start = std::function<ffi::Any(const Subgraph& group, const Settings& settings)>;
  using Converter = std::function<ffi::Any(const ffi::Any& network, const Program& group, const Node& node)>;

  /// Throws an input error if the version is malformed.
  Backend(std::string name, std::string version, Start start, ffi::Function build, Side side = Side::Host);

  const std::string& name() const { return name_; }
  /// As it was given, with its suffix.
  const std::string& version() const { return version_text_; }
  /// Where its engines take their tensors.
  Side side() const { return side_; }

  /// Throws an input error if the range is malformed, or the operator already has a converter for it.
  void add_converter(const std::string& op, const std::string& versions, Converter converter);
  /// For any version.
  bool has_converter(std::string_view op) const { return converters_.contains(op); }

  // A refusal is an unsupported error whose message is the reason. The library may throw any other kind.

  /// Converts the node alone and drops the result, so that asking and converting cannot disagree.
  void try_converting(const Program& program, const Node& node, const Settings& settings) const;
  /// Gives an empty function if the group has symbolic sizes and a converter needs to know them.
  ffi::Function build(const Subgraph& group, const Settings& settings) const;

 private:
  struct Entry {
    std::string text;
    VersionRange range;
    Converter converter;
  };

  const Converter& converter_for(std::string_view op) const;
  /// Returns whether the result is shape-specific.
  bool convert(const ffi::Any& network, const Program& group, const Node& node) const;

  std::string name_;
  std::string version_text_;
  Version version_;
  Start start_;
  ffi::Function build_;
  Side side_;
  std::map<std::string, std::vector<Entry>, std::less<>> converters_;
};

}  // namespace ferrule::bridges
