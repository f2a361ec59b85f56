#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "graph/value.h"

namespace ferrule::onnx {

/// Thrown when the importer has to start again and assume more. It is no Error, so converters never catch it.
struct MustSpecialise {
  std::string reason;
};

/// What the importer takes from the inputs of one run. It starts with nothing, and grows each time that a converter
/// needs a number which the program does not know.
class Specialisation {
 public:
  /// How much is assumed of the size of an input's axis.
  enum class Size : uint8_t {
    Nothing,
    Class,  ///< That it is 0, or 1, or more.
    Exact,
  };
  /// An input's name and one of its axes.
  using InputAxis = std::pair<std::string, size_t>;

  bool fixes_value(const std::string& input) const { return values_.contains(input); }
  Size size_of(const InputAxis& axis) const { return sizes_.contains(axis) ? sizes_.at(axis) : Size::Nothing; }

  // What a number can be traced back to, in the program being built.
  void start_program();
  void add_input(Value input) { inputs_.insert(input.id()); }
  void add_symbol(const Dim& symbol, InputAxis axis) { input_axes_.emplace(symbol->id, std::move(axis)); }
  void add_symbol(const Dim& symbol, Value source) { sources_.emplace(symbol->id, source); }

  /// Assumes more of the inputs that the number comes from and throws MustSpecialise, or an error if that cannot help.
  [[noreturn]] void demand(Value value, std::string_view what);
  [[noreturn]] void demand(const Dim& size, std::string_view what);

 private:
  struct Trace;
  [[noreturn]] void demand(Trace trace, std::string_view what);
  void follow(const Dim& size, Trace& trace) const;
  void follow(Value value, Trace& trace) const;

  std::set<std::string> values_;
  std::map<InputAxis, Size> sizes_;

  std::set<int> inputs_;
  std::unordered_map<uint64_t, InputAxis> input_axes_;
  std::unordered_map<uint64_t, Value> sources_;  ///< Of the symbols that are read from tensors.
};

}  // namespace ferrule::onnx
