#pragma once

#include <map>
#include <optional>
#include <string>

#include "driver/options.h"
#include "importers/onnx/declaration.h"
#include "runtime/settings.h"

namespace ferrule::sessions {

inline constexpr const char* subnormals_entry = "session.set_denormal_as_zero";

/// Those of ONNX Runtime's session options that can change a result or write a file. The rest tune machinery that
/// Ferrule does not have.
struct SessionOptions {
  int threads = 0;  ///< Below 1 it is automatic.
  /// Config entries. One named "ferrule.NAME" is that option of `load`.
  std::map<std::string, std::string> entries;
  /// Free-dimension overrides.
  std::map<std::string, int64_t> sizes_by_name;
  std::map<std::string, int64_t> sizes_by_denotation;
  /// By name, values in place of initializers, and the bytes of external data files. A session copies them.
  std::map<std::string, Tensor> initializers;
  std::map<std::string, Tensor> files;
  std::string optimized_model_path;
  std::optional<std::string> profile_prefix;  ///< Set if runs are profiled.
  const runtime::CancelToken* load_cancel = nullptr;

  /// Empty if there is none.
  std::string entry(const std::string& key) const;
  /// The size that an override gives an axis, if one does.
  std::optional<int64_t> size_for(const DeclaredAxis& axis) const;
};

/// Throws for an entry that cannot be honoured, and warns of one that allows an approximation that is not made.
void check_entries(const SessionOptions& options);

/// Those of `ferrule exec` go over the session's own threads and overrides, and its "ferrule." entries over both.
driver::Options load_options(const SessionOptions& options, const onnx::Declaration& declared);

/// The source, with the folder, files and initializers that the options give it.
ModelSource with_given_data(ModelSource source, const SessionOptions& options);

}  // namespace ferrule::sessions
