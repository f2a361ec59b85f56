// The options of sessions and of runs, and lists of keys and values.

#include <cstring>
#include <utility>

#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

const char* value_for(const std::map<std::string, std::string>& pairs, const char* key) noexcept {
  for (const auto& [name, value] : pairs) {
    if (key != nullptr && name == key) return value.c_str();
  }
  return nullptr;
}

}  // namespace

void CreateSessionOptions(OrtSessionOptions** out) { *out = new OrtSessionOptions; }

void CloneSessionOptions(const OrtSessionOptions* options, OrtSessionOptions** out) {
  auto token = std::make_shared<runtime::CancelToken>();
  *out = new OrtSessionOptions{*options, options->uses_global_threads, std::move(token)};
}

void SetOptimizedModelFilePath(OrtSessionOptions* options, const char* path) { options->optimized_model_path = path; }
void EnableProfiling(OrtSessionOptions* options, const char* prefix) { options->profile_prefix = prefix; }
void DisableProfiling(OrtSessionOptions* options) { options->profile_prefix.reset(); }
void SetIntraOpNumThreads(OrtSessionOptions* options, int threads) { options->threads = threads; }
void DisablePerSessionThreads(OrtSessionOptions* options) { options->uses_global_threads = true; }

void SessionOptionsSetLoadCancellationFlag(OrtSessionOptions* options, bool is_cancelled) {
  is_cancelled ? options->load_token->cancel() : options->load_token->reset();
}

void AddFreeDimensionOverride(OrtSessionOptions* options, const char* denotation, int64_t size) {
  options->sizes_by_denotation[denotation] = size;
}

void AddFreeDimensionOverrideByName(OrtSessionOptions* options, const char* name, int64_t size) {
  options->sizes_by_name[name] = size;
}

void AddSessionConfigEntry(OrtSessionOptions* options, const char* key, const char* value) {
  options->entries[key] = value;
}

void HasSessionConfigEntry(const OrtSessionOptions* options, const char* key, int* out) {
  *out = options->entries.contains(key) ? 1 : 0;
}

void GetSessionConfigEntry(const OrtSessionOptions* options, const char* key, Nullable<char> text, size_t* size) {
  const char* value = value_for(options->entries, key);
  if (value == nullptr) throw input_error("the options have no entry named \"{}\"", key);
  const size_t room = std::exchange(*size, std::strlen(value) + 1);
  if (text.pointer == nullptr) return;
  if (room < *size) throw input_error("the entry needs {} bytes, and its buffer has {}", *size, room);
  std::memcpy(text.pointer, value, *size);
}

void GetSessionOptionsConfigEntries(const OrtSessionOptions* options, OrtKeyValuePairs** out) {
  auto copy = std::make_unique<OrtKeyValuePairs>(OrtKeyValuePairs{options->entries});
  copy->index();
  *out = copy.release();
}

void AddInitializer(OrtSessionOptions* options, const char* name, const OrtValue* value) {
  if (options->initializers.emplace(name, tensor_in(value)).second) return;
  throw input_error("the initializer \"{}\" has already been given", name);
}

void AddExternalInitializers(OrtSessionOptions* options, Nullable<const char* const> names,
                             Nullable<const OrtValue* const> values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    AddInitializer(options, required(names.items(count)[i]), required(values.items(count)[i]));
  }
}

void AddExternalInitializersFromFilesInMemory(OrtSessionOptions* options, Nullable<const char* const> names,
                                              Nullable<char* const> contents, Nullable<const size_t> sizes,
                                              size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const auto size = static_cast<int64_t>(sizes.items(count)[i]);
    options->files[required(names.items(count)[i])] =
        Tensor(DType::U8, {size}, required(contents.items(count)[i]), nullptr);
  }
}

void SessionOptionsAppendExecutionProvider(OrtSessionOptions* /*options*/, const char* name,
                                           Nullable<const char* const> /*keys*/, Nullable<const char* const> /*values*/,
                                           size_t /*count*/) {
  if (std::string_view(name) == "CPU" || std::string_view(name) == sessions::provider_name) return;
  throw input_error("the provider \"{}\" is not available, as Ferrule has only the CPU's", name);
}

void CreateRunOptions(OrtRunOptions** out) { *out = new OrtRunOptions; }
void RunOptionsSetTerminate(OrtRunOptions* options) { options->terminate.cancel(); }
void RunOptionsUnsetTerminate(OrtRunOptions* options) { options->terminate.reset(); }
void RunOptionsSetRunLogVerbosityLevel(OrtRunOptions* options, int level) { options->verbosity = level; }
void RunOptionsSetRunLogSeverityLevel(OrtRunOptions* options, int level) { options->severity = level; }
void RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions* options, int* out) { *out = options->verbosity; }
void RunOptionsGetRunLogSeverityLevel(const OrtRunOptions* options, int* out) { *out = options->severity; }
void RunOptionsGetRunTag(const OrtRunOptions* options, const char** out) { *out = options->tag.c_str(); }
void AddRunConfigEntry(OrtRunOptions* options, const char* key, const char* value) { options->entries[key] = value; }

void RunOptionsSetRunTag(OrtRunOptions* options, Nullable<const char> tag) {
  if (tag.pointer != nullptr) options->tag = tag.pointer;
}

const char* GetRunConfigEntry(const OrtRunOptions* options, const char* key) noexcept {
  return value_for(options->entries, key);
}

void CreateKeyValuePairs(OrtKeyValuePairs** out) noexcept { *out = new (std::nothrow) OrtKeyValuePairs; }
const char* GetKeyValue(const OrtKeyValuePairs* list, const char* key) noexcept { return value_for(list->pairs, key); }

void AddKeyValuePair(OrtKeyValuePairs* list, const char* key, const char* value) noexcept {
  if (key == nullptr || *key == '\0' || value == nullptr) return;
  list->pairs[key] = value;
  list->index();
}

void RemoveKeyValuePair(OrtKeyValuePairs* list, const char* key) noexcept {
  if (key != nullptr) list->pairs.erase(key);
  list->index();
}

void GetKeyValuePairs(const OrtKeyValuePairs* list, const char* const** keys, const char* const** values,
                      size_t* count) noexcept {
  *keys = list->keys.data();
  *values = list->values.data();
  *count = list->keys.size();
}

}  // namespace ferrule::ort_api

void OrtKeyValuePairs::index() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : pairs) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}
