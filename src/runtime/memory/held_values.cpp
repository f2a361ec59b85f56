#include "runtime/memory/held_values.h"

#include <cstring>
#include <unordered_set>

#include "ffi/zipped_rows.h"
#include "runtime/library/sequences.h"

namespace ferrule::runtime {
namespace {

uintptr_t identity_of(const void* object) { return reinterpret_cast<uintptr_t>(object); }

/// Adds up the memory of values. Sequences share their tensors, so each is counted once.
class HeldBytes {
 public:
  void add(const ffi::Any& value) {
    if (value.tag() == FERRULE_TENSOR) {
      const Tensor& tensor = value.tensor();
      if (counted_.insert(&tensor).second) bytes_ += footprint_of(tensor);
    } else if (const ffi::ZippedRows* zipped = ffi::zipped_rows_of(value)) {
      if (counted_.insert(&zipped->rows).second) bytes_ += footprint_of(zipped->keys) + footprint_of(zipped->rows);
    } else if (is_sequence(value)) {
      for (const ffi::Any& item : tensors_in(value)) add(item);
    }
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::unordered_set<const Tensor*> counted_;
  int64_t bytes_ = 0;
};

}  // namespace

HeldValues::Held& HeldValues::add_handle(ffi::Any value) {
  auto held = std::make_unique<Held>(std::move(value));
  const uintptr_t address = held->first_address = identity_of(held->handle);
  return *by_last_address_.emplace(address, std::move(held)).first->second;
}

const void* HeldValues::hold_as_handle(ffi::Any value) {
  return static_cast<const void*>(&add_handle(std::move(value)).handle);
}

const void* HeldValues::hold_input(ffi::Any value) {
  Held& held = add_handle(std::move(value));
  held.is_input = true;
  return static_cast<const void*>(&held.handle);
}

const Tensor& HeldValues::hold_strings(const Tensor& strings) {
  // The strings of a copy lie side by side, and belong to nothing else.
  auto held = std::make_unique<Held>(strings.copy());
  const Tensor& copy = held->value.tensor();
  const bool is_empty = copy.size() == 0;
  held->first_address = is_empty ? identity_of(held->handle) : identity_of(&copy.string_at(0));
  const uintptr_t last_address = is_empty ? held->first_address : identity_of(&copy.string_at(copy.size() - 1));
  by_last_address_.emplace(last_address, std::move(held));
  return copy;
}

void HeldValues::mark(std::span<const std::byte> memory) {
  const uintptr_t lowest = by_last_address_.begin()->second->first_address;
  const uintptr_t highest = by_last_address_.rbegin()->first;
  for (size_t offset = 0; offset + sizeof(uintptr_t) <= memory.size(); offset += sizeof(uintptr_t)) {
    uintptr_t word = 0;
    std::memcpy(&word, &memory[offset], sizeof word);
    if (word < lowest || word > highest) continue;
    Held& held = *by_last_address_.lower_bound(word)->second;
    if (word >= held.first_address) held.is_marked = true;
  }
}

int64_t HeldValues::collect(std::span<const std::span<const std::byte>> roots) {
  if (by_last_address_.empty()) return 0;
  for (const std::span<const std::byte> memory : roots) mark(memory);
  std::erase_if(by_last_address_,
                [](const auto& entry) { return !entry.second->is_marked && !entry.second->is_input; });
  HeldBytes tally;
  for (const auto& [address, held] : by_last_address_) {
    held->is_marked = false;
    if (!held->is_input) tally.add(held->value);
  }
  return tally.bytes();
}

}  // namespace ferrule::runtime
