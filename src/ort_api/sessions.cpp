// Making sessions, and what they say of their models.

#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

using sessions::Session;

sessions::SessionOptions options_for(const OrtEnv* environment, Nullable<const OrtSessionOptions> given) {
  if (given.pointer == nullptr) return {};
  sessions::SessionOptions options = *given.pointer;
  options.load_cancel = given.pointer->load_token.get();
  if (!given.pointer->uses_global_threads) return options;
  options.threads = environment->global_threads.threads;
  if (environment->global_threads.flushes_subnormals) options.entries[sessions::subnormals_entry] = "1";
  return options;
}

const runtime::Port& port_at(const std::vector<runtime::Port>& ports, size_t index) {
  if (index >= ports.size()) throw input_error("the index {} is out of range, as there are {}", index, ports.size());
  return ports[index];
}

}  // namespace

void CreateSession(const OrtEnv* environment, const char* path, Nullable<const OrtSessionOptions> options,
                   OrtSession** out) {
  *out = nullptr;
  *out = new OrtSession{Session::open(std::filesystem::path(path), options_for(environment, options))};
}

void CreateSessionFromArray(const OrtEnv* environment, const void* data, size_t size,
                            Nullable<const OrtSessionOptions> options, OrtSession** out) {
  *out = nullptr;
  const auto copy = std::make_shared<const std::string>(static_cast<const char*>(data), size);
  *out = new OrtSession{Session::open(ModelSource{*copy, copy}, options_for(environment, options))};
}

void CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer** out) { *out = new OrtPrepackedWeightsContainer; }

void CreateSessionWithPrepackedWeightsContainer(const OrtEnv* environment, const char* path,
                                                Nullable<const OrtSessionOptions> options,
                                                Nullable<OrtPrepackedWeightsContainer> /*weights*/, OrtSession** out) {
  CreateSession(environment, path, options, out);
}

void CreateSessionFromArrayWithPrepackedWeightsContainer(const OrtEnv* environment, const void* data, size_t size,
                                                         Nullable<const OrtSessionOptions> options,
                                                         Nullable<OrtPrepackedWeightsContainer> /*weights*/,
                                                         OrtSession** out) {
  CreateSessionFromArray(environment, data, size, options, out);
}

void SessionGetInputCount(const OrtSession* held, size_t* out) { *out = held->session->plain_inputs().size(); }

void SessionGetInputName(const OrtSession* held, size_t index, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, port_at(held->session->plain_inputs(), index).name);
}

void SessionGetInputTypeInfo(const OrtSession* held, size_t index, OrtTypeInfo** out) {
  *out = new OrtTypeInfo(type_of(port_at(held->session->plain_inputs(), index)));
}

void SessionGetOutputCount(const OrtSession* held, size_t* out) { *out = held->session->declared_outputs().size(); }

void SessionGetOutputName(const OrtSession* held, size_t index, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, port_at(held->session->declared_outputs(), index).name);
}

void SessionGetOutputTypeInfo(const OrtSession* held, size_t index, OrtTypeInfo** out) {
  *out = new OrtTypeInfo(type_of(port_at(held->session->declared_outputs(), index)));
}

void SessionGetOverridableInitializerCount(const OrtSession* held, size_t* out) {
  *out = held->session->overridable_inputs().size();
}

void SessionGetOverridableInitializerName(const OrtSession* held, size_t index, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, port_at(held->session->overridable_inputs(), index).name);
}

void SessionGetOverridableInitializerTypeInfo(const OrtSession* held, size_t index, OrtTypeInfo** out) {
  *out = new OrtTypeInfo(type_of(port_at(held->session->overridable_inputs(), index)));
}

void SessionEndProfiling(OrtSession* held, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, held->session->end_profiling());
}

void SessionGetProfilingStartTimeNs(const OrtSession* held, uint64_t* out) {
  *out = held->session->profiling_start_time();
}

void SessionGetModelMetadata(const OrtSession* held, OrtModelMetadata** out) {
  auto metadata = std::make_unique<OrtModelMetadata>(OrtModelMetadata{held->session->declaration()});
  for (const auto& [key, value] : held->session->metadata()) metadata->custom[key] = value;
  *out = metadata.release();
}

void ModelMetadataGetProducerName(const OrtModelMetadata* metadata, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, metadata->declared.producer_name);
}

void ModelMetadataGetGraphName(const OrtModelMetadata* metadata, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, metadata->declared.graph_name);
}

void ModelMetadataGetDomain(const OrtModelMetadata* metadata, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, metadata->declared.domain);
}

void ModelMetadataGetDescription(const OrtModelMetadata* metadata, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, metadata->declared.description);
}

void ModelMetadataGetGraphDescription(const OrtModelMetadata* metadata, OrtAllocator* allocator, char** out) {
  *out = allocate_text(allocator, metadata->declared.graph_description);
}

void ModelMetadataGetVersion(const OrtModelMetadata* metadata, int64_t* out) { *out = metadata->declared.version; }

void ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata* metadata, OrtAllocator* allocator, const char* key,
                                          char** out) {
  const auto found = metadata->custom.find(key);
  *out = found == metadata->custom.end() ? nullptr : allocate_text(allocator, found->second);
}

void ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata* metadata, OrtAllocator* allocator, char*** keys,
                                           int64_t* count) {
  *count = 0;
  *keys = metadata->custom.empty() ? nullptr
                                   : static_cast<char**>(allocate(allocator, metadata->custom.size() * sizeof(char*)));
  for (const auto& [key, value] : metadata->custom) (*keys)[(*count)++] = allocate_text(allocator, key);
}

}  // namespace ferrule::ort_api
