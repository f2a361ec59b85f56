#include "base/hash_index.h"
#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

/// A tensor of `T` with `function` of the bytes of each element of `x`.
template <typename T>
Tensor for_bytes_of_each(const Tensor& x, DType dtype, const auto& function) {
  claim_memory(x.size(), sizeof(T));
  Tensor result = Tensor::allocate(dtype, x.shape());
  Progress progress;
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::string_view bytes = element_bytes(x, i);
    progress.add(1 + std::ssize(bytes) / 8);
    result.mutable_data<T>()[i] = function(bytes);
  }
  return result;
}

/// For each element of `x`, its position in `keys`, or their number if it is not there. See base/hash_index.h.
Tensor look_up(const Tensor& keys, const Tensor& table, const Tensor& x) {
  const auto slots = elements<int32_t>(table, DType::I32);
  return for_bytes_of_each<int64_t>(expect(x, keys.dtype()), DType::I64,
                                    [&](std::string_view key) { return slots[find_slot(slots, keys, key)]; });
}

Tensor murmur_hashes(const Tensor& x, int64_t seed) {
  return for_bytes_of_each<uint32_t>(x, DType::U32, [&](std::string_view key) { return murmur_hash(key, seed); });
}

}  // namespace

void add_hashing_functions(ffi::Registry& registry) {
  registry.add("library.look_up", look_up);
  registry.add("library.murmur_hash", murmur_hashes);
}

}  // namespace ferrule::runtime
