#include "cache/folder.h"

#include "base/error.h"

namespace ferrule::cache {
namespace {

std::string file_name(const std::string& key) { return key + ".frl"; }

/// It ends an entry's metadata, so a file under another's name is not taken for it.
runtime::Metadata::value_type label_for(const std::string& key) { return {"ferrule.cache_key", key}; }

}  // namespace

std::optional<runtime::Bundle> read_entry(const CacheFolder& folder, const std::string& key,
                                          runtime::WeightStorage storage) try {
  runtime::Bundle bundle = runtime::read_frl(folder.path_of(file_name(key)), storage);
  runtime::Metadata& metadata = bundle.signature.metadata;
  if (metadata.empty() || metadata.back() != label_for(key)) return std::nullopt;
  metadata.pop_back();
  folder.mark_used(file_name(key));
  return bundle;
} catch (const Error&) {
  return std::nullopt;
}

void write_entry(const CacheFolder& folder, const std::string& key, runtime::Bundle bundle) try {
  bundle.signature.metadata.push_back(label_for(key));
  folder.remove(file_name(key));
  if (!folder.make_room(runtime::frl_size(bundle))) return;
  // After a power cut the checksums show what did not reach the disk.
  runtime::save_frl(bundle, folder.path_of(file_name(key)), {.is_private = true, .is_durable = false});
  folder.mark_used(file_name(key));
  folder.make_room(0);    // Others may have been writing too.
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next load only has to compile again.
}

}  // namespace ferrule::cache
