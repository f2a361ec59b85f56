#pragma once

#include <functional>

#include "importers/aten/node_context.h"

namespace ferrule::aten {

/// What a converter returns. Each value is then cast to the type that PyTorch declares. Results that serve only
/// training may be left out.
struct Results {
  Values values;

  Results(Value one) : values{one} {}
  Results(Values many) : values(std::move(many)) {}
};

using Convert = std::function<Results(const NodeContext&)>;

struct Converter {
  Convert convert;
  /// For an operator that may give views of its first argument: whether this node does. Writes to a view reach its
  /// base. If that argument is a list, each result is a view of the entry at its own position.
  std::function<bool(const NodeContext&)> gives_view;
  /// Optional, for a view: its first argument with `contents` written through it.
  std::function<Value(const NodeContext&, Value contents)> put;
  bool takes_complex = false;
};

class ConverterTable {
 public:
  /// A converter and whether the operator is its in-place form, such as "aten.add_.Tensor".
  struct Found {
    const Converter* converter = nullptr;
    bool is_in_place = false;
  };

  /// `names` are separated by spaces, as in "add.Tensor add.Scalar". They leave out the overload "default".
  void add(std::string_view names, const Converter& converter, std::string_view family = "aten");
  void add(std::string_view names, Convert convert) { add(names, Converter{std::move(convert)}); }

  Found find(const std::string& op) const;
  const std::map<std::string, Converter>& all() const { return converters_; }

 private:
  std::map<std::string, Converter> converters_;
};

/// Those of every file in operators/.
const ConverterTable& builtin_converters();

}  // namespace ferrule::aten
