#pragma once

#include <optional>

#include "graph/builder.h"
#include "importers/common/common.h"
#include "importers/common/item.h"
#include "importers/paddle/model.h"

namespace ferrule::paddle {

class BlockImporter;

/// Names with spaces between them.
using Words = std::string_view;
std::vector<std::string_view> split(Words words);

/// One operation of the file, as its converter sees it. Errors need not name it: the importer adds that.
///
/// A setting may be an attribute, a tensor or a list of tensors, under other names in each format. So each function
/// takes several `names`, of slots and attributes alike, and reads the first that the operation has. With no fallback,
/// a setting that is missing is an error.
class NodeContext {
 public:
  NodeContext(BlockImporter& importer, const Operation& operation, Words operands);

  GraphBuilder& graph() const;
  Format format() const;
  const Operation& source() const { return operation_; }
  /// The names in an input slot.
  const Names& slot(std::string_view name) const;
  /// What a variable holds now; a false item if it has not been assigned.
  Item variable(const std::string& name) const;
  /// Whether a variable only stands for a Python variable that has no value yet.
  bool is_placeholder(const std::string& name) const;
  /// For a random operator: its own, or else the one that the model is loaded with.
  std::optional<int64_t> seed() const;

  /// An empty list counts as missing.
  bool has(Words names) const { return !first_of(names).empty(); }
  Value input(Words names = "X") const;
  /// A false value if it is absent.
  Value optional_input(Words names) const;
  /// A list of at least one tensor.
  Values inputs(Words names = "X") const;
  // These may also be tensor arrays.
  Item item(Words names = "X") const;
  Items items(Words names = "X") const;

  // Settings that may be computed at run time.
  /// A scalar of this type.
  Value scalar(Words names, DType dtype, std::optional<double> fallback = {}) const;
  /// Empty if it is missing.
  std::vector<Dim> sizes(Words names, loop::Interval bounds = plain_sizes) const;
  Dim size(Words names, loop::Interval bounds = plain_sizes) const;

  // Settings that must be known when compiling. A list that is missing is empty.
  std::vector<Scalar> numbers(Words names) const;
  std::vector<int64_t> integers(Words names) const;
  /// The same as a constant vector.
  Value vector(Words names, DType dtype) const;
  int64_t integer(Words names, std::optional<int64_t> fallback = {}) const;
  bool flag(Words names, bool fallback = false) const { return integer(names, fallback ? 1 : 0) != 0; }
  double real(Words names, std::optional<double> fallback = {}) const;
  /// Empty if it is missing.
  std::string text(Words names) const;
  /// Text that must be one of `choices`, of which the first is the default.
  std::string choice(Words names, Words choices) const;
  DType dtype(Words names, std::optional<DType> fallback = {}) const;

  /// Adds the operations of a block to the region being built, with `values` in the variables `arguments`, and returns
  /// what `results` then hold. Whatever else it assigns is forgotten.
  Items import_block(size_t position, const Names& arguments, const Items& values, const Names& results) const;
  const Block& block(size_t position) const;

 private:
  std::string_view first_of(Words names) const;
  Values tensors(std::string_view slot_name) const;
  std::optional<Scalar> number(Words names, bool is_required) const;

  BlockImporter& importer_;
  const Operation& operation_;
  Slots inputs_;
};

/// As `ops::read_sizes`, and without the narrowing that comes of the int32 shapes in older models.
std::vector<Dim> sizes_in(Value x, loop::Interval bounds);

}  // namespace ferrule::paddle
