#pragma once

#include <functional>

#include "importers/paddle/node_context.h"

namespace ferrule::paddle {

/// What a converter returns. Outputs that serve only training, such as masks and saved means, are left out.
struct Outputs {
  Items items;

  Outputs(Value one) : items{one} {}
  Outputs(Item one) : items{std::move(one)} {}
  Outputs(const Values& many) : items(many.begin(), many.end()) {}
  Outputs(Items many) : items(std::move(many)) {}
};

using Convert = std::function<Outputs(const NodeContext&)>;

/// What an operator is called in each format. A format may have several names for it, or none.
struct Spelling {
  Words json;
  Words pdmodel;

  Spelling(const char* both) : json(both), pdmodel(both) {}
  Spelling(Words in_json, Words in_pdmodel) : json(in_json), pdmodel(in_pdmodel) {}
};

/// One converter serves both formats, because its two lists tie them together.
struct Converter {
  /// Slot names for the operands of JSON, in order. A last name that ends in "*" takes all that are left.
  Words operands;
  /// The output slots of .pdmodel, in the order that the converter and JSON have them.
  Words results;
  Convert convert;
};

class ConverterTable {
 public:
  using Key = std::pair<Format, std::string>;

  void add(Spelling name, Words operands, Words results, const Convert& convert);
  void add(Spelling name, Words operands, const Convert& convert) { add(name, operands, "Out", convert); }
  void add(Spelling name, const Convert& convert) { add(name, "X", "Out", convert); }

  /// Null if there is none.
  const Converter* find(Format format, const std::string& op) const;
  const std::map<Key, Converter>& all() const { return converters_; }

 private:
  std::map<Key, Converter> converters_;
};

/// Those of every file in operators/.
const ConverterTable& builtin_converters();

/// Throws one error that lists every operator of the model that has no converter.
void check_support(const Model& model);

}  // namespace ferrule::paddle
