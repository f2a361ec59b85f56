// T.tvm_warp_shuffle and its like.

#include "loop/gpu.h"
#include "loop/typing.h"
#include "script/expressions.h"
#include "script/launch.h"

namespace ferrule::script {

using loop::Expr;

namespace {

/// The lane that `lane` takes a value from, as CUDA chooses it. No value comes from a later group of `width` lanes.
Expr source_of(std::string_view kind, const Expr& lane, const Expr& operand, int64_t width) {
  const Expr place = lane % width;
  if (kind == "shuffle") return lane - place + operand % width;
  if (kind == "shuffle_up") return loop::select(operand <= place, lane - operand, lane);
  const Expr other = kind == "shuffle_down" ? lane + operand : lane ^ operand;
  return loop::select(other < lane - place + width, other, lane);
}

}  // namespace

Expr ExpressionReader::read_warp_function(const std::string& name, const Syntax& call) {
  if (!name.starts_with("tvm_warp_") && !name.starts_with("gpu_warp_")) return {};
  const std::string kind = name.substr(std::string_view("tvm_warp_").size());
  if (kind == "activemask") return Scalar::from_bits(DType::U32, UINT32_MAX);
  if (kind != "shuffle" && kind != "shuffle_up" && kind != "shuffle_down" && kind != "shuffle_xor") return {};
  require_one_iteration(call);
  if (scope.launch == nullptr) throw call.error("a shuffle belongs in a T.thread_binding loop");
  if (scope.guard.defined() || scope.mask.defined()) throw call.error("every thread of the block must get here");

  const std::string_view third = kind == "shuffle" ? "warp_id" : kind == "shuffle_xor" ? "lane_mask" : "offset";
  const auto arguments = arguments_of(call, {"mask", "value", third, "width", "warp_size", "dtype"}, 5);
  if (const std::optional<int64_t> mask = cast(DType::U32, read_index(*arguments[0])).integer();
      mask && *mask != UINT32_MAX) {
    throw arguments[0]->error("all the threads of a warp take part, so the mask must be T.tvm_warp_activemask()");
  }
  const Expr value = loop::settle(read(*arguments[1]));
  if (value.lanes() > 1) throw arguments[1]->error("expected a scalar");
  const Expr operand = read_index(*arguments[2]) % loop::warp_size;
  const int64_t width = read_integer(*arguments[3]);
  if (width < 1 || loop::warp_size % width != 0) throw arguments[3]->error("expected 1, 2, 4, 8, 16 or 32");
  if (read_integer(*arguments[4]) != loop::warp_size) throw arguments[4]->error("a warp has 32 threads");

  const Expr source = code.let("source", source_of(kind, scope.launch->lane, operand, width));
  // A value goes a word at a time.
  const size_t words = bytes_of(value.dtype()) == 8 ? 2 : 1;
  scope.launch->meeting_positions.insert(scope.launch->meeting_positions.end(), words, call.position);
  return code.warp_shuffle(value, source);
}

}  // namespace ferrule::script
