#include "ops/nn/packed_attention.h"

#include "graph/define_op.h"

namespace ferrule::ops {

using loop::Expr;

TensorType TokenSlots::infer(Inference& inference, const TensorType& wanted, const TensorType& needs_row) const {
  for (const TensorType* mask : {&wanted, &needs_row}) {
    inference.require_dtype(*mask, DType::Bool, "a mask");
    inference.require_rank(*mask, 2, "a mask");
  }
  const Dim batch = inference.require_equal(wanted.dim(0), needs_row.dim(0), "batch size");
  return {DType::I64, {batch * inference.require_equal(wanted.dim(1), needs_row.dim(1), "length") + 1}};
}

void TokenSlots::emit(ProcedureWriter& writer, const Stored& result, const Operand& wanted,
                      const Operand& needs_row) const {
  loop::Builder& code = writer.code;
  const Dim& length = wanted.dim(1);
  const Dim count = product(wanted.shape);
  writer.for_each({int64_t{1}}, {}, [&](const Index& /*at*/) {
    const Expr kept = code.local("kept", int64_t{0});
    code.repeat("row", wanted.dim(0), [&](const Expr& row) {
      const Expr is_whole = code.local("is_whole", false);
      code.repeat("position", length, [&](const Expr& position) {
        code.assign(is_whole, is_whole || (wanted({row, position}) && needs_row({row, position})));
      });
      code.repeat("position", length, [&](const Expr& position) {
        code.store(result.buffer(), row * length + position, kept);
        code.assign(kept, kept + loop::cast(DType::I64, is_whole || wanted({row, position})));
      });
    });
    code.store(result.buffer(), count, kept);
    code.when(kept == 0, [&] {
      code.repeat("token", count + 1, [&](const Expr& token) { code.store(result.buffer(), token, token); });
    });
  });
}

Value token_slots(Value wanted, Value needs_row) { return add_node(TokenSlots{}, {wanted, needs_row}); }

TensorType PackedAttention::infer(Inference& inference, std::span<const TensorType> all) const {
  if (const size_t least = (has_sinks ? 6 : 5) + packing_inputs; all.size() < least || all.size() > least + 1) {
    throw model_error("it does not take {} inputs", all.size());
  }
  const Inputs<TensorType> x = named(all);
  if (!takes(x.queries, x.keys, x.values)) {
    throw model_error("it does not take {}, {} and {}", to_string(x.queries), to_string(x.keys), to_string(x.values));
  }
  const Dim& count = x.queries.dim(2);
  inference.require(count <= INT32_MAX, "there are {} tokens, and the limit is 2147483647", {count});
  for (const TensorType* type : {&x.queries, &x.keys, &x.values}) {
    require_type(inference, *type, {DType::F32, {1, type->dim(1), count, type->dim(3)}}, "what is packed");
  }
  inference.require_rank(x.begins, 2, "the first keys");
  const Dim& batch = x.begins.dim(0);
  const Dim& length = x.begins.dim(1);
  require_masks(inference, x, {batch, x.queries.dim(1), length, length});
  const auto [tokens, slots, is_biased] = packing(all);
  require_type(inference, tokens, {DType::I64, {count}}, "the tokens");
  require_type(inference, slots, {DType::I64, {batch * length + 1}}, "the slots");
  require_type(inference, is_biased, {DType::Bool, {batch}}, "the flags of the bias");
  return {DType::F32, {1, count, x.queries.dim(1), x.values.dim(3)}};
}

PackedAttention::Sequence PackedAttention::sequence(loop::Builder& code, std::span<const Operand> all,
                                                    const Expr& row) const {
  const Inputs<Operand> padded = named(all);
  const Packing<Operand> lists = packing(all);
  const Dim& length = padded.begins.dim(1);
  const Dim& count = padded.queries.dim(2);
  const Expr first_token = code.let("first_token", row * length);
  const auto slot_of = [=](const Expr& position) {
    return loop::clamp(lists.slots({first_token + position}), 0, count);
  };
  const auto position_of = [=](const Expr& slot) {
    return loop::clamp(lists.tokens({slot}) - first_token, 0, length - 1);
  };
  const auto bound_in_slots = [=](const Operand& bounds) {
    return [=](const Index& at) { return slot_of(loop::clamp(bounds({row, position_of(at[1])}), 0, length)); };
  };

  Inputs<Operand> packed = padded;
  packed.begins.element = bound_in_slots(padded.begins);
  packed.ends.element = bound_in_slots(padded.ends);
  if (padded.bias) {
    packed.bias->element = [=](const Index& at) {
      return (*padded.bias)({row, at[1], position_of(at[2]), position_of(at[3])});
    };
  }
  return {code.let("first_slot", slot_of(int64_t{0})), code.let("end_slot", slot_of(length)),
          code.let("is_biased", lists.is_biased({row})), std::move(packed)};
}

void PackedAttention::emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> all) const {
  loop::Builder& code = writer.code;
  writer.for_each({named(all).begins.dim(0), result.dim(2)}, {}, [&](const Index& at) {
    const Sequence own = sequence(code, all, at[0]);
    code.range("slot", own.first_slot, own.end_slot, 1,
               [&](const Expr& slot) { emit_row(code, result, own.inputs, {int64_t{0}, slot, at[1]}); });
  });
}

Value packed_attention(const FusedAttention& settings, Values inputs, const PackedAttention::Packing<Value>& packing) {
  inputs.insert(inputs.end(), {packing.tokens, packing.slots, packing.is_biased});
  PackedAttention op;
  static_cast<FusedAttention&>(op) = settings;
  return add_node(op, std::move(inputs));
}

void add_packed_attention_ops(OpTable& table) { add_ops<TokenSlots, PackedAttention>(table); }

}  // namespace ferrule::ops
