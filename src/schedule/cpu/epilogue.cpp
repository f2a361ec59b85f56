#include "schedule/cpu/epilogue.h"

#include "loop/simplify.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {

using loop::Expr;

Epilogue::Epilogue(KernelWriter& kernel, const Stage& stage)
    : kernel_(kernel),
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

bool Epilogue::can_merge(const Expr& outer, const Expr& inner, const Dim& inner_extent) const {
  return can_merge_axes(value_, outer, inner, inner_extent) && can_merge_axes(destination_, outer, inner, inner_extent);
}

loop::Substitution Epilogue::bind(const Axes& axes, const Index& positions) const {
  loop::Substitution bound;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!shape_[axes[i]].is(1)) bound.emplace_back(at_[axes[i]], positions[i]);
  }
  return bound;
}

loop::Substitution Epilogue::bind(const Axes& axes, const Expr& position) const {
  Index variables;
  Shape extents;
  for (const int64_t axis : axes) {
    if (shape_[axis].is(1)) continue;
    variables.push_back(at_[axis]);
    extents.push_back(shape_[axis]);
  }
  const auto [known, is_new] = can_merge_.emplace(axes, true);
  for (size_t i = 0; is_new && i + 1 < variables.size(); ++i) {
    known->second &= can_merge(variables[i], variables.back(), product(std::span(extents).subspan(i + 1)));
  }

  Index values(variables.size(), int64_t{0});
  if (!known->second) values = unflatten(position, extents);
  if (known->second && !values.empty()) values.back() = position;
  loop::Substitution bound;
  for (size_t i = 0; i < variables.size(); ++i) bound.emplace_back(variables[i], values[i]);
  return bound;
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
