#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/size_range.h"
#include "ffi/any.h"
#include "graph/program.h"
#include "os/model_files.h"

/// What every importer takes and gives.
namespace ferrule {

struct ImportOptions {
  /// Replaces what the file declares, by input name. An axis with no range stays as declared.
  std::map<std::string, std::vector<std::optional<SizeRange>>> shapes;
  /// The inputs of a run that no program so far could serve, by name and without those left out. The new program fits
  /// them, and assumes as little as it can: dimensions of one name stay apart where their sizes differ here, an
  /// initializer that is given here becomes an input, and a value is fixed only if it decides a rank or axes.
  std::optional<std::map<std::string, ffi::Any>> run_inputs;
  /// For the random operators that have none of their own.
  std::optional<int64_t> seed;
  /// Custom operators, which go before the built-in ones: "com.example::Name", or "Name" in the default domain. Each is
  /// a function of the node's inputs (a list of Values), its attributes (a list of [name, value]) and its number of
  /// outputs. It adds nodes to the inputs' program, and returns a list of Values. In the registry they are "op.<name>".
  std::map<std::string, ffi::Any> operators;
  /// If not empty, only these values are wanted, so inputs that none of them depends on may be made optional.
  std::vector<std::string> fetch;
};

struct DeclaredAxis {
  std::optional<int64_t> size;
  std::string name;        ///< It may be empty.
  std::string denotation;  ///< What the axis stands for, such as "DATA_BATCH". Few files say.
};

/// An input or output as the file declares it.
struct DeclaredPort {
  std::string name;
  DType dtype = DType::F32;
  std::optional<std::vector<DeclaredAxis>> shape;  ///< Nothing when not even the rank is declared.
  bool is_sequence = false;
  bool is_optional = false;
  bool has_default = false;        ///< An initializer, which a run may override.
  std::optional<DType> key_dtype;  ///< Set for a map or a sequence of maps, whose values are of `dtype`.

  bool is_tensor() const { return !is_sequence && !is_optional && !key_dtype; }
};

struct ImportedModel {
  std::vector<DeclaredPort> inputs;
  std::vector<DeclaredPort> outputs;
  std::vector<std::pair<std::string, std::string>> metadata;

  /// Its inputs are those of `inputs` that it reads at run time, in their order and under their names. It serves a run
  /// whose inputs fit their types (ranks, fixed sizes, the bounds of symbols, one size for each symbol), have the
  /// `assumed_values`, and override no other initializer.
  std::optional<Program> program;
  std::map<std::string, Tensor> assumed_values;
  /// If there is no program: why it takes `run_inputs` to make one, as in `the value of "axes" decides ...`.
  std::string waiting_for;
};

}  // namespace ferrule
