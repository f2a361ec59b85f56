#include "schedule/cpu/epilogue.h"

#include <unordered_map>

#include "loop/simplify.h"
#include "ops/products.h"
#include "schedule/cpu/strided.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {

using loop::Expr;

namespace {

/// The innermost float32 part of `value` of which it is a function, with nothing else but constants.
Expr sole_argument_of(const Expr& value) {
  std::unordered_map<const loop::ExprNode*, Expr> arguments;  // Undefined for what is constant.
  loop::visit(value, [&](const Expr& part) {
    Expr argument = part.operation() == loop::Operation::Variable ? part : Expr();
    for (const Expr& operand : part->operands) {
      const Expr& inner = arguments[operand.get()];
      if (!inner.defined()) continue;
      const bool is_sole = inner.dtype() == DType::F32 && (!argument.defined() || loop::same(inner, argument));
      argument = is_sole ? inner : part;
    }
    arguments[part.get()] = argument;
  });
  return arguments[value.get()].defined() ? arguments[value.get()] : value;
}

}  // namespace

Epilogue::Epilogue(KernelWriter& kernel, const Stage& stage)
    : kernel_(kernel),
      is_part_(&stage == &kernel.stage && kernel.group.part),
      shape_(stage.root().output().shape()),
      at_(index_variables(shape_)),
      formula_(kernel.formula(*stage.anchor, at_)),
      total_(loop::variable("total", formula_.term.dtype())),
      destination_(&stage == &kernel.stage ? kernel.destination(at_) : total_) {
  const Value reduced = stage.anchor->output();
  const bool starts_plain = loop::same(formula_.initial, identity_element(formula_.combine, total_.dtype()));
  const Expr finished =
      loop::cast(reduced.dtype(), starts_plain ? total_ : loop::apply(formula_.combine, {total_, formula_.initial}));
  kernel.define(reduced, [finished](const Index&) { return finished; });
  value_ = kernel.operand(stage.root().output())(at_);
}

int64_t Epilogue::cycles() const { return cycles_of(value_); }

std::optional<Activation> Epilogue::take_activation() {
  if (is_part_ || value_.dtype() != DType::F32 || vectors_to_interleave() == 1) return std::nullopt;
  const Expr argument = sole_argument_of(value_);
  const Expr input = loop::variable("input", DType::F32);
  const Expr function =
      loop::transform(value_, [&](const Expr& part) { return loop::same(part, argument) ? input : part; });
  if (cpu::vectors_to_interleave(kernel_.lanes(), function) == 1) return std::nullopt;
  value_ = argument;
  can_merge_.clear();
  return Activation{input, function, kernel_.lanes()};
}

bool Epilogue::can_merge(const Expr& outer, const Expr& inner, const Dim& inner_extent) const {
  return can_merge_axes(value_, outer, inner, inner_extent) && can_merge_axes(destination_, outer, inner, inner_extent);
}

bool Epilogue::can_merge(const Axes& axes) const {
  const auto [known, is_new] = can_merge_.emplace(axes, true);
  const Axes moving = without_unit_axes(axes, shape_);
  const Shape extents = sizes_of(shape_, moving);
  for (size_t i = 0; is_new && i + 1 < moving.size(); ++i) {
    known->second &= can_merge(at_[moving[i]], at_[moving.back()], product(std::span(extents).subspan(i + 1)));
  }
  return known->second;
}

loop::Substitution Epilogue::bind(const Axes& axes, const Index& positions) const {
  loop::Substitution bound;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!shape_[axes[i]].is(1)) bound.emplace_back(at_[axes[i]], positions[i]);
  }
  return bound;
}

loop::Substitution Epilogue::bind(const Axes& axes, const Expr& position) const {
  const Axes moving = without_unit_axes(axes, shape_);
  if (!can_merge(axes)) return bind(moving, unflatten(position, sizes_of(shape_, moving)));
  Index values(moving.size(), int64_t{0});
  if (!values.empty()) values.back() = position;
  return bind(moving, values);
}

Expr Epilogue::value(Binding binding, const Expr& total) const {
  binding.others.emplace_back(total_, total);
  return vectorise(value_, binding);
}

void Epilogue::store(const Binding& binding, const Expr& total) const {
  store_vector(kernel_.code, destination_, binding, value(binding, total));
}

void Epilogue::store_at(const Index& row, const Lanes& columns, const Expr& total) const {
  store({bind(all_axes(std::ssize(row)), row), at_.back(), columns}, total);
}

}  // namespace ferrule::cpu
