#pragma once

#include <string>
#include <unordered_map>

#include "graph/type.h"
#include "script/syntax.h"

namespace ferrule::text {

/// Reads size expressions and the types made of them, and holds the symbols of one program.
class SizeReader {
 public:
  /// `call` is symbol(min=..., max=..., typical=..., named=...).
  void declare(const script::Syntax& identifier, const script::Syntax& call);

  bool is_symbol(const std::string& identifier) const { return symbols_.contains(identifier); }

  Dim read_dim(const script::Syntax& syntax);
  TensorType read_type(const script::Syntax& syntax);
  /// Here a new name declares a symbol.
  TensorType read_parameter_type(const script::Syntax& syntax);

 private:
  Dim read_name(const script::Syntax& syntax);
  Dim read_operator(const script::Syntax& syntax);
  Dim read_call(const script::Syntax& syntax);

  std::unordered_map<std::string, Dim> symbols_;
  std::unordered_map<std::string, Dim> labels_;
  bool declares_new_names_ = false;
};

}  // namespace ferrule::text
