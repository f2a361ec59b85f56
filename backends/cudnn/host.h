#pragma once

#include <ferrule/cpp_api.h>

#include <map>
#include <memory>
#include <string>

/// What every part of the plugin needs of Ferrule.
namespace ferrule::cudnn {

/// Calls one of Ferrule's packed functions.
template <typename... Arguments>
api::Value ask(const std::string& function, const Arguments&... arguments) {
  return api::get_function(function)(arguments...);
}

/// Ends a conversion or a build, with the reason that the model's report will give.
[[noreturn]] inline void refuse(const std::string& reason) { throw api::Error(FERRULE_UNSUPPORTED_ERROR, reason); }

/// The result of a function of the C interface. Throws if it failed.
inline api::Value value_from(FerruleStatus status, const FerruleValue& result) {
  api::Value value = api::Value::adopt(result);
  if (status != FERRULE_OK) throw api::Error(status, value.as<std::string>());
  return value;
}

/// Shares each item among those who ask for it, for as long as one of them holds it.
template <typename Key, typename Item>
class Shared {
 public:
  std::shared_ptr<Item> get(const Key& key, const std::function<std::shared_ptr<Item>()>& make) {
    std::erase_if(items_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Item> item = items_[key].lock();
    if (!item) items_[key] = item = make();
    return item;
  }

 private:
  std::map<Key, std::weak_ptr<Item>> items_;
};

}  // namespace ferrule::cudnn
