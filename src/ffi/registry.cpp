#include "ffi/registry.h"

#include "base/near_matches.h"
#include "os/fork.h"

namespace ferrule::ffi {

Registry::Registry(const Registry& other) {
  const ForkSafeLock lock(other.mutex_);
  functions_ = other.functions_;
}

// Dropping a function runs its owner's code, which may use the registry. So `add` and `remove` drop after unlocking.

void Registry::add(std::string name, Function function, IfPresent if_present) {
  if (name.empty()) throw input_error("a function needs a name");
  if (!function) throw input_error("cannot register \"{}\": there is no function", name);
  const ForkSafeLock lock(mutex_);
  const auto [entry, is_new] = functions_.try_emplace(std::move(name));
  if (!is_new && if_present == IfPresent::Fail) {
    throw input_error("a function named \"{}\" is already registered", entry->first)
        .with_help("choose another name, or ask to override it");
  }
  std::swap(entry->second, function);
}

bool Registry::remove(std::string_view name) {
  Function removed;
  const ForkSafeLock lock(mutex_);
  const auto entry = functions_.find(name);
  if (entry == functions_.end()) return false;
  removed = std::move(entry->second);
  functions_.erase(entry);
  return true;
}

Function Registry::find(std::string_view name) const {
  const ForkSafeLock lock(mutex_);
  const auto entry = functions_.find(name);
  return entry == functions_.end() ? Function() : entry->second;
}

Function Registry::get(std::string_view name) const {
  if (Function function = find(name)) return function;
  throw input_error("no function is named \"{}\"{}", name, did_you_mean(name, names()));
}

std::vector<std::string> Registry::names(std::string_view prefix) const {
  std::vector<std::string> names;
  const ForkSafeLock lock(mutex_);
  for (const auto& [name, function] : functions_) {
    if (name.starts_with(prefix)) names.push_back(name.substr(prefix.size()));
  }
  return names;
}

Registry& process_registry() {
  // Never destroyed: at exit, the interpreter or plugin that a function belongs to may already be gone.
  const ForkDelay delay;
  static auto* const registry = new Registry;
  return *registry;
}

}  // namespace ferrule::ffi
