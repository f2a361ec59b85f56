#include "schedule/cuda/attention/heads.h"

namespace ferrule::cuda {

using loop::Expr;

HeadSlab::HeadSlab(loop::Builder& code, const AttentionHeads& heads, const Operand& operand, Index head, int64_t width,
                   int64_t pitch, const Expr& thread)
    : code_(code),
      heads_(heads),
      operand_(operand),
      head_(std::move(head)),
      pitch_(pitch),
      shared_(code.shared_buffer("slab", DType::F32, 2 * heads.turn_keys * pitch)) {
  const int64_t across = width / Lanes::most;
  const int64_t count = heads.turn_keys * across;
  for (int64_t first = 0; first < count; first += AttentionHeads::threads) {
    const Expr number = thread + first;
    vectors_.push_back({loop::simplify(number < count), loop::simplify(loop::floor_div(number, across)),
                        loop::simplify(number % across), new_sums(code, DType::F32, Lanes::most)});
  }
}

Expr HeadSlab::offset_of(const Expr& stage, const Expr& key, const Expr& feature) const {
  return (stage * heads_.turn_keys + key) * pitch_ + feature;
}

void HeadSlab::fetch(const Expr& first, const Expr& end) const {
  for (const Vector& vector : vectors_) {
    const Expr key = first + vector.key;
    // The bound lets the address be simplified. A key that is past it is never loaded.
    const Index row{head_[0], head_[1], as_position(code_, "key", key, operand_.dim(2))};
    const std::vector<Expr> values = load_features(code_, operand_, row, vector.place, key < end);
    for (size_t i = 0; i < values.size(); ++i) code_.assign(vector.held[i], values[i]);
  }
}

void HeadSlab::publish(const Expr& stage) const {
  const Lanes lanes(Lanes::most);
  for (const Vector& vector : vectors_) {
    const Expr offset = offset_of(stage, vector.key, lanes.position(vector.place));
    code_.when(vector.is_own, [&] { lanes.store(code_, shared_, offset, vector.held); });
  }
}

std::vector<Expr> HeadSlab::read(const Expr& stage, const Expr& key, const Expr& feature, int count) const {
  const Lanes lanes(count);
  return lanes.values(code_, shared_[offset_of(stage, key, feature + lanes.position(int64_t{0}))]);
}

std::vector<Expr> load_features(loop::Builder& code, const Operand& operand, Index row, const Expr& vector,
                                const Expr& is_wanted) {
  const Lanes lanes = Lanes::dividing(operand.dim(3));
  const int64_t loads = Lanes::most / lanes.count();
  row.emplace_back();
  std::vector<Expr> features;
  for (int64_t i = 0; i < loads; ++i) {
    const Expr place = vector * loads + i;
    const Expr is_inside = loop::simplify(is_wanted && place < lanes.vectors_in(operand.dim(3)));
    row.back() = lanes.position(place);
    const Expr feature = loop::if_then_else(is_inside, operand(row), loop::constant(DType::F32, 0));
    for (const Expr& value : lanes.values(code, feature)) features.push_back(value);
  }
  return features;
}

}  // namespace ferrule::cuda
