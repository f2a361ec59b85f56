#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <tuple>
#include <typeinfo>
#include <variant>
#include <vector>

#include "base/function_ref.h"
#include "graph/formula.h"
#include "graph/inference.h"
#include "graph/value.h"

namespace ferrule {

class ProcedureWriter;

/// The value of one field of an operator.
using Attribute = std::variant<bool, int64_t, double, std::string, DType, loop::Operation, Axes, Dim, Shape, Tensor,
                               std::vector<TensorType>>;
bool same(const Attribute& a, const Attribute& b);

struct NamedAttribute {
  std::string_view name;
  Attribute value;
};

template <typename Definition, typename T>
struct Field {
  std::string_view name;
  T Definition::* member;
};

/// An entry of an operator's `fields`, from which printing, parsing and comparison follow.
template <typename Definition, typename T>
constexpr Field<Definition, T> field(std::string_view name, T Definition::* member) {
  return {name, member};
}

/// How an operator's results come about, which follows from the member functions that its definition has.
enum class OpForm : uint8_t {
  /// `infer(Inference&, const TensorType&...)` and `Formula lower(const Index&, const Operand&...)`.
  Formula,
  /// `infer` and `emit(ProcedureWriter&, const Stored& result, const Operand&...)`, for what has an order or can fail.
  Procedure,
  /// Only `decompose(Value...)`, which returns a Value or Values. The shape rule follows from it, so it may not depend
  /// on the inputs' elements or bind symbols.
  Composite,
  /// Only `infer`: the schedule knows these few by name.
  Structural,
};

/// An operator with its fields: any definition (see ops/) behind one interface. A definition is a struct with a
/// `name`, a tuple of `fields` and the functions of its form. Those take their inputs one by one, or as one span.
class Op {
 public:
  /// Adding a node of a definition takes graph/define_op.h.
  template <typename Definition>
  static Op of(Definition definition);

  std::string_view name() const { return self_->name(); }
  OpForm form() const { return self_->form(); }
  std::vector<NamedAttribute> attributes() const { return self_->attributes(); }
  /// The fields of a definition that was given none.
  std::vector<NamedAttribute> default_attributes() const { return self_->default_attributes(); }
  /// The same operator with other fields, given in order and each of its field's type.
  Op with(std::span<const Attribute> attributes) const { return self_->with(attributes); }

  template <typename Definition>
  const Definition* as() const {
    return self_->type() == typeid(Definition) ? static_cast<const Definition*>(self_->definition()) : nullptr;
  }

  std::vector<TensorType> infer(Inference& inference) const { return self_->infer(inference); }
  Formula lower(const Index& at, std::span<const Operand> inputs) const { return self_->lower(at, inputs); }
  void emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> inputs) const {
    self_->emit(writer, result, inputs);
  }
  Values decompose(std::span<const Value> inputs) const { return self_->decompose(inputs); }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual const std::type_info& type() const = 0;
    virtual const void* definition() const = 0;
    virtual std::string_view name() const = 0;
    virtual OpForm form() const = 0;
    virtual std::vector<NamedAttribute> attributes() const = 0;
    virtual std::vector<NamedAttribute> default_attributes() const = 0;
    virtual Op with(std::span<const Attribute> attributes) const = 0;

    // Each form overrides its own.
    virtual std::vector<TensorType> infer(Inference& inference) const;
    virtual Formula lower(const Index& at, std::span<const Operand> inputs) const;
    virtual void emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> inputs) const;
    virtual Values decompose(std::span<const Value> inputs) const;
  };
  template <typename Definition>
  struct Model;

  explicit Op(std::shared_ptr<const Interface> self) : self_(std::move(self)) {}

  std::shared_ptr<const Interface> self_;
};

/// Same operator, same fields.
bool same(const Op& a, const Op& b);

/// The operator with `change` applied to every size in its fields.
Op transform_dims(const Op& op, FunctionRef<Dim(const Dim&)> change);

}  // namespace ferrule
