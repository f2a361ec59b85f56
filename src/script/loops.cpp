// Serial, unrolled, parallel and vectorized loops.

#include <utility>

#include "base/tensor.h"
#include "script/kernel_reader.h"

namespace ferrule::script {

using loop::Expr;
using Kind = Syntax::Kind;

namespace {

/// A vectorized loop up to this long is one vector. Another goes `strip_lanes` at a time.
constexpr int64_t max_whole_lanes = 64;
constexpr int strip_lanes = 16;

}  // namespace

void KernelReader::read_for(const Syntax& target, const Syntax& call, Statements body) {
  const std::string kind = call.is(Kind::Call) && call[0].is_name("range") ? "serial" : script.callee(call);
  if (kind == "thread_binding") return read_bound_loop(target, call, body);
  if (kind == "grid") {
    if (call.children.size() != items_of(target).size() + 1)
      throw call.error("expected one extent for each loop variable");
    if (call.children.size() > max_rank) throw call.error("a grid has fewer than {} axes", max_rank);
    std::vector<Expr> extents;
    for (const Syntax& extent : Statements(call.children).subspan(1))
      extents.push_back(named("extent", read_index(extent)));
    return code.grid(extents, [&](const std::vector<Expr>& indices) {
      scoped([&] {
        for (size_t i = 0; i < indices.size(); ++i) bind_loop(items_of(target)[i], indices[i], 0);
        read_block(body);
      });
    });
  }
  if (!is_one_of(kind, {"serial", "parallel", "vectorized", "unroll"})) {
    throw call.error("expected range, T.serial, T.grid, T.parallel, T.vectorized, T.unroll or T.thread_binding");
  }
  const Range range = read_range(call);
  const auto iteration = [&](const Expr& trip) {
    step(call);
    scoped([&] {
      bind_loop(target, range.first + trip * range.step, range.first);
      read_block(body);
    });
  };
  if (kind == "unroll" && range.count.integer()) {
    for (int64_t trip = 0; trip < *range.count.integer(); ++trip) iteration(Scalar::of_integer(DType::I64, trip));
  } else if (kind == "parallel" && scope.region == 0 && !has_bindings_) {
    write_parallel(name_in(target), range.count, iteration);
  } else if (kind != "vectorized" || scope.lanes > 1 || !write_vectorized(name_in(target), range.count, iteration)) {
    code.repeat(name_in(target), range.count, iteration);
  }
}

void KernelReader::bind_loop(const Syntax& target, const Expr& value, const Expr& first) {
  scope.names[name_in(target)] = {.value = value, .first = first, .region = scope.region};
}

void KernelReader::write_parallel(const std::string& name, const Expr& count, loop::Builder::LoopBody iteration) {
  code.parallel(name, count, [&](const Expr& trip) {
    loop::Block body = code.capture([&] {
      scoped([&] {
        scope.is_parallel = true;
        ++scope.region;
        iteration(trip);
      });
    });
    place_privates();
    for (loop::Stmt& stmt : body) code.append(std::move(stmt));
  });
}

void KernelReader::place_privates() {
  if (privates_.empty()) return;
  constexpr auto line = static_cast<int64_t>(buffer_alignment);
  std::vector<Expr> offsets = {Scalar::of_integer(DType::I64, 0)};
  for (const Private& buffer : privates_)
    offsets.push_back(code.let("offset", offsets.back() + loop::ceil_div(buffer.bytes, line) * line));
  const loop::Buffer scratch{code.call_service("scratch", {offsets.back()}, DType::Handle), DType::U8};
  for (size_t i = 0; i < privates_.size(); ++i)
    code.append(loop::Let{privates_[i].pointer, scratch.advanced(offsets[i]).pointer});
  privates_.clear();
}

bool KernelReader::write_vectorized(const std::string& name, const Expr& count, loop::Builder::LoopBody iteration) {
  const bool is_whole = count.integer() && *count.integer() <= max_whole_lanes;
  if (is_whole && *count.integer() < 2) return false;
  const int lanes = is_whole ? static_cast<int>(*count.integer()) : strip_lanes;
  const Expr strips = loop::floor_div(loop::max(count, 0), lanes);
  const Scope outer = scope;
  const Expr was_first = is_first_;
  loop::Builder before = std::exchange(code, {});
  std::optional<loop::Block> vectors;
  try {
    scope.lanes = lanes;
    ++scope.region;
    code.repeat(name, strips, [&](const Expr& strip) { iteration(loop::ramp(strip * lanes, 1, lanes)); });
    vectors = code.finish();
  } catch (const PlacedError&) {  // NOLINT(bugprone-empty-catch): a real mistake shows again in the serial loop.
  }
  scope = outer;
  is_first_ = was_first;
  code = std::move(before);
  if (!vectors) return false;
  for (loop::Stmt& stmt : *vectors) code.append(std::move(stmt));
  code.range(name, strips * lanes, count, 1, iteration);
  return true;
}

}  // namespace ferrule::script
