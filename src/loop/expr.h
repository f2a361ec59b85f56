#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/scalar.h"
#include "loop/operation.h"

namespace ferrule::loop {

/// A scalar, or a vector of `lanes` scalars.
struct Type {
  DType dtype = DType::I64;
  int lanes = 1;

  Type() = default;
  Type(DType element, int lane_count = 1) : dtype(element), lanes(lane_count) {}
  bool is_vector() const { return lanes > 1; }
  Type with(DType element) const { return {element, lanes}; }
  bool operator==(const Type&) const = default;
};

/// "float32", "float32x8"
std::string to_string(Type type);

/// Inclusive bounds. The ends of int64 stand for "unbounded".
struct Interval {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();
};

struct ExprNode;

/// An immutable, shared expression with no side effects. Tensor dimensions and loop indices are both of this kind.
/// The operators in loop/arithmetic.h build expressions, `==` included: compare structure with `same`.
class Expr {
 public:
  /// No expression, for what is optional.
  Expr() = default;
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}
  Expr(Scalar constant);
  /// A C++ number is a literal: against a typed operand it takes that operand's element type. Left to itself an
  /// `int64_t` or `size_t` is int64, an `int` is int32 and a floating-point number is float32.
  template <std::integral Integer>
  Expr(Integer value) : Expr(literal(Scalar::of_integer(literal_dtype<Integer>(), static_cast<int64_t>(value)))) {}
  Expr(double value) : Expr(literal(Scalar::of_real(DType::F64, value))) {}

  bool defined() const { return node_ != nullptr; }
  const ExprNode* get() const { return node_.get(); }
  const ExprNode* operator->() const { return node_.get(); }

  Operation operation() const;
  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
  const Expr& operand(size_t i) const;

  /// The value of a scalar constant.
  std::optional<Scalar> constant() const;
  /// The value of a scalar integer or bool constant.
  std::optional<int64_t> integer() const;
  bool is(int64_t value) const { return integer() == value; }

 private:
  template <typename Integer>
  static constexpr DType literal_dtype() {
    return std::same_as<Integer, bool> ? DType::Bool : sizeof(Integer) == 8 ? DType::I64 : DType::I32;
  }
  static Expr literal(Scalar value);

  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Operation operation;
  Type type;
  std::vector<Expr> operands;

  Scalar value;                 ///< Of a constant. A literal keeps the int64 or double that was written.
  bool is_literal = false;      ///< Of a constant: whether it adapts to the other operand.
  std::vector<int> lane_order;  ///< Of a shuffle.

  // Of a variable.
  std::string name;         ///< For people; it need not be unique and may be any text.
  uint64_t id = 0;          ///< Its identity. Later variables have larger ids.
  bool is_mutable = false;  ///< Whether it may be assigned to.
  Expr extent;              ///< If defined, 0 <= variable < extent.
  int64_t typical = 0;      ///< The value that costs are estimated with.

  // Derived when the node is made.
  Interval bounds;      ///< Holds for every lane of an integer or bool.
  uint64_t hash = 0;    ///< Equal for expressions that are `same`.
  uint32_t weight = 1;  ///< The number of nodes when written out as a tree (saturating).
  /// Whether it comes from memory or from a variable with no lower bound. Such int64 arithmetic may wrap; the rest is
  /// on sizes and indices, which are taken not to.
  bool is_data = false;

  /// Set, atomically, once `simplify` has found nothing to change. Sizes are simplified again and again.
  mutable bool is_canonical = false;
};

inline Operation Expr::operation() const { return node_->operation; }
inline Type Expr::type() const { return node_->type; }
inline const Expr& Expr::operand(size_t i) const { return node_->operands[i]; }

/// No size is larger, which leaves index arithmetic room not to overflow.
inline constexpr int64_t max_size = int64_t{1} << 40;

/// Each call makes a new variable, distinct from all others whatever its name.
Expr variable(std::string name, Type type = DType::I64, Interval bounds = {});
Expr mutable_variable(std::string name, Type type);
/// An int64 in [0, extent).
Expr index_variable(std::string name, const Expr& extent);
/// An int64 that stands for a size known only at run time.
Expr size_variable(std::string name, Interval bounds = {0, max_size}, int64_t typical = 64);
/// An int64 in [begin, end).
Expr range_variable(std::string name, const Expr& begin, const Expr& end);
/// A variable that will hold `value`, and so shares its type and bounds.
Expr variable_for(std::string name, const Expr& value);

/// Makes a node just as asked, with no typing rules and no folding. Prefer the builders in loop/arithmetic.h.
Expr make_node(Operation operation, Type type, std::vector<Expr> operands, std::vector<int> lane_order = {});

/// Whether two expressions have the same structure. Two undefined ones do. A literal counts as an int64 or float64.
bool same(const Expr& a, const Expr& b);
/// A total order, negative when `a` comes first, that is the same on every run.
int compare(const Expr& a, const Expr& b);

/// For unordered containers keyed by structure.
struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr->hash; }
};
struct ExprSame {
  bool operator()(const Expr& a, const Expr& b) const { return same(a, b); }
};

}  // namespace ferrule::loop
