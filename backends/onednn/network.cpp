#include "network.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace ferrule::onednn {

int64_t element_count(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Id Network::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return tensors.size() - 1;
}

Id Network::add(Operation operation, std::vector<Id> operands, Dims result_shape) {
  const Id result = add({std::move(result_shape), nullptr});
  steps.push_back({std::move(operation), std::move(operands), result, {}, {}});
  return result;
}

Id Network::constant(Dims shape, std::vector<float> elements) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(elements));
  return add({std::move(shape), {owner, owner->data()}});
}

Id Network::eltwise(Id x, const Eltwise& function) { return add(function, {x}, shape(x)); }

Id Network::binary(Algorithm algorithm, Id a, Id b) {
  Dims longer = shape(a);
  Dims shorter = shape(b);
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  std::transform(shorter.rbegin(), shorter.rend(), longer.rbegin(), longer.rbegin(),
                 [](int64_t one, int64_t other) { return one == 1 ? other : one; });
  return add(Binary{algorithm}, {a, b}, longer);
}

Id Network::reshape(Id x, Dims to) {
  if (to == shape(x)) return x;
  if (tensors[x].constant) return add({std::move(to), tensors[x].constant});
  return add(Reshape{}, {x}, std::move(to));
}

Id Network::transpose(Id x, Dims permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  Dims permuted;
  for (const int64_t axis : permutation) permuted.push_back(tensors[x].shape[axis]);
  return add(Transpose{std::move(permutation)}, {x}, permuted);
}

}  // namespace ferrule::onednn
