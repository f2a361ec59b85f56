#include "sessions/session_options.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "arguments/option_text.h"
#include "os/log.h"
#include "runtime/threads/thread_pool.h"
#include "sessions/environment.h"

namespace ferrule::sessions {
namespace {

constexpr std::string_view own_prefix = "ferrule.";

struct Refusal {
  const char* key;
  std::string_view harmless_value;
  std::string_view reason;
};

constexpr auto refusals = std::to_array<Refusal>({
    {"ep.context_enable", "0", "Ferrule writes no EPContext model; `ferrule compile` saves compiled code"},
    {"session.collect_node_memory_stats_to_file", "", "Ferrule keeps no such statistics"},
    {"session.debug_layout_transformation", "0", "Ferrule has no such stage; FERRULE_DUMP saves its own"},
    {"session.disable_cpu_ep_fallback", "0", "the CPU's is the only provider"},
    {"session.load_model_format", "ONNX", "Ferrule does not read the ORT format"},
    {"session.save_model_format", "ONNX", "Ferrule does not write the ORT format"},
});

constexpr std::array approximations = {
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "optimization.enable_cast_chain_elimination",
    "optimization.enable_gelu_approximation",
    "session.enable_quant_qdq_cleanup",
};

void override_sizes(driver::Options& chosen, const SessionOptions& options, const onnx::ValueInfo& input) {
  if (!input.shape || !input.is_tensor()) return;
  std::vector<std::optional<SizeRange>> ranges;
  for (const DeclaredAxis& axis : *input.shape) {
    const std::optional<int64_t> size = options.size_for(axis);
    if (size && axis.size && size != axis.size) {
      throw input_error("the override of {} is {}, and the input \"{}\" fixes that size at {}", axis.denotation, *size,
                        input.name, *axis.size);
    }
    ranges.push_back(size ? std::optional(SizeRange{*size, *size}) : std::nullopt);
  }
  if (std::ranges::any_of(ranges, &std::optional<SizeRange>::has_value)) chosen.shapes[input.name] = std::move(ranges);
}

}  // namespace

std::string SessionOptions::entry(const std::string& key) const { return entries.contains(key) ? entries.at(key) : ""; }

std::optional<int64_t> SessionOptions::size_for(const DeclaredAxis& axis) const {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const auto& [denotation, size] : sizes_by_denotation) {
    if (!denotation.empty() && std::ranges::equal(denotation, axis.denotation, {}, lower, lower)) return size;
  }
  if (!axis.name.empty() && sizes_by_name.contains(axis.name)) return sizes_by_name.at(axis.name);
  return std::nullopt;
}

void check_entries(const SessionOptions& options) {
  for (const auto& [key, harmless_value, reason] : refusals) {
    const std::string value = options.entry(key);
    if (value.empty() || value == harmless_value) continue;
    throw unsupported_error("the config entry {}={} cannot be honoured: {}", key, value, reason);
  }
  for (const char* key : approximations) {
    if (options.entry(key) != "1") continue;
    warn(fmt::format("the config entry {} allows an approximation; Ferrule computes what the model says", key));
  }
}

driver::Options load_options(const SessionOptions& options, const onnx::Declaration& declared) {
  driver::Options chosen;
  if (options.threads > 0) chosen.threads = std::min(options.threads, runtime::max_threads);
  for (const onnx::ValueInfo& input : declared.inputs) override_sizes(chosen, options, input);
  for (const auto& [name, text] : inherited_options()) arguments::set_option(chosen, name, text);
  for (const auto& [key, text] : options.entries) {
    if (key.starts_with(own_prefix)) arguments::set_option(chosen, key.substr(own_prefix.size()), text);
  }
  return chosen;
}

ModelSource with_given_data(ModelSource source, const SessionOptions& options) {
  const std::string folder = options.entry("session.model_external_initializers_file_folder_path");
  if (source.path.empty() && !folder.empty()) {
    source.data_folder = std::filesystem::absolute(folder);
    source.files = std::make_shared<ModelFiles>(source.data_folder);
  }
  // A later compile may read them, when the caller has let them go.
  for (const auto& [name, tensor] : options.initializers) source.given_weights[name] = tensor.copy();
  for (const auto& [name, contents] : options.files) source.given_files[name] = contents.copy();
  return source;
}

}  // namespace ferrule::sessions
