#include "schedule/entry/frame.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "loop/printer.h"

namespace ferrule {
namespace {

using loop::Expr;

/// The time to compile a function grows faster than its size.
constexpr size_t max_statements = 96;
/// Parts of a size expression that are this small are cheaper to repeat than to keep.
constexpr uint32_t max_repeated_weight = 5;

}  // namespace

Frame::Cell Frame::new_cell(DType dtype) { return {{words_, dtype}, cell_count_++ * (8 / bytes_of(dtype))}; }

std::vector<Frame::Cell> Frame::new_size_cells(int64_t count) {
  std::vector<Cell> cells(count);
  for (Cell& cell : cells) cell = new_cell(DType::I64);
  return cells;
}

void Frame::bind(const Dim& symbol, const Expr& load) {
  if (known_.emplace(symbol, load).second) known_order_.push_back(symbol);
}

Expr Frame::evaluate(const Dim& dim) {
  if (dim.constant() || dim.operation() == loop::Operation::Load) return dim;
  if (const auto found = known_.find(dim); found != known_.end()) return found->second;
  if (dim.operation() == loop::Operation::Variable) {
    throw internal_error("the size {} is used before it has a value", loop::to_string(dim));
  }
  const Cell cell = new_cell(dim.dtype());
  store(cell, compute(dim));
  bind(dim, cell.value());
  return cell.value();
}

Expr Frame::compute(const Dim& dim) {
  std::vector<Expr> operands;
  for (const Dim& part : dim->operands) {
    const bool is_worth_keeping = part->operands.empty() || part->weight > max_repeated_weight || is_bound(part);
    operands.push_back(is_worth_keeping ? evaluate(part) : compute(part));
  }
  return loop::rebuild(dim, std::move(operands));
}

std::vector<Expr> Frame::with_type(std::vector<Expr> first, const TensorType& type) {
  first.emplace_back(static_cast<int64_t>(type.dtype));
  for (const Dim& dim : type.shape) first.push_back(evaluate(dim));
  return first;
}

bool Frame::must_check(const Expr& condition) {
  if (condition.is(1) || !checked_.insert(condition).second) return false;
  checked_order_.push_back(condition);
  return true;
}

void Frame::conditionally(FunctionRef<void()> write) {
  const size_t known = known_order_.size();
  const size_t checked = checked_order_.size();
  write();
  for (; known_order_.size() > known; known_order_.pop_back()) known_.erase(known_order_.back());
  for (; checked_order_.size() > checked; checked_order_.pop_back()) checked_.erase(checked_order_.back());
}

void Frame::in_parts(size_t count, FunctionRef<void(size_t)> write) {
  loop::Block calls;
  loop::Block part;
  for (size_t i = 0; i < count; ++i) {
    std::ranges::move(code.capture([&] { write(i); }), std::back_inserter(part));
    if (part.size() >= max_statements || (i + 1 == count && !part.empty())) {
      calls.push_back(outline(std::exchange(part, {})));
    }
  }
  if (calls.size() > 1) {
    // The calls are statements too, and are gathered in their turn.
    in_parts(calls.size(), [&](size_t i) { code.append(std::move(calls[i])); });
  } else if (!calls.empty()) {
    code.append(std::move(calls.front()));
  }
}

loop::Stmt Frame::outline(loop::Block body) {
  const std::vector<Expr> parameters = {words_, inputs_, weights_};
  parts_.push_back({fmt::format("part_{}", parts_.size()), parameters, std::move(body), true});
  return loop::Call{parts_.back().name, parameters};
}

std::vector<loop::Function> Frame::finish() {
  loop::Block body = code.finish();
  const std::vector<Expr> room = {own_slot, static_cast<int64_t>(DType::I64), cell_count_};
  body.insert(body.begin(), loop::CallService{"reserve", room, words_});
  parts_.insert(parts_.begin(), {"ferrule_main", {inputs_, weights_}, std::move(body), true});
  return std::move(parts_);
}

}  // namespace ferrule
