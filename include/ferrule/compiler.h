// The full compiler, for C++17. Link libferrule in place of libferrule_runtime. No C++ type crosses into the library.
//
//     using namespace ferrule::api;
//     CompileOptions options;
//     options.shapes["x"] = {1, 3, Size(32, 960), Size()};
//     const Model model = compile("model.onnx", options);
//     save(model, "model.frl");
#ifndef FERRULE_COMPILER_H
#define FERRULE_COMPILER_H

#include <ferrule/runtime_cpp.h>

// What the library exports beyond runtime.h. `options` is none, or a list of [name, value] pairs as `packed` makes.
extern "C" {
FERRULE_API FerruleStatus ferrule_start_compiler(FerruleValue* error);
FERRULE_API FerruleStatus ferrule_set_warning_handler(FerruleValue function, FerruleValue* error);
FERRULE_API FerruleStatus ferrule_compile(const char* path, FerruleValue options, FerruleModel** model,
                                          FerruleValue* error);
FERRULE_API FerruleStatus ferrule_compile_memory(const void* data, size_t size, FerruleValue options,
                                                 FerruleModel** model, FerruleValue* error);
FERRULE_API FerruleStatus ferrule_compile_to_file(const char* path, const char* output_path, FerruleValue options,
                                                  FerruleValue* error);
FERRULE_API FerruleStatus ferrule_model_save(const FerruleModel* model, const char* path, FerruleValue* error);
}

namespace ferrule::api {

/// A constraint on one axis of an input.
class Size {
 public:
  /// Any size.
  Size() = default;
  Size(int64_t size) : bounds_{size, size} {}
  Size(int64_t min, int64_t max) : bounds_{min, max} {}
  Size(int64_t min, int64_t typical, int64_t max) : bounds_{min, typical, max} {}

  const std::vector<int64_t>& bounds() const { return bounds_; }

 private:
  std::vector<int64_t> bounds_;
};

/// The options of Python's `load`, which docs/python.md describes. One that is not set has its default.
struct CompileOptions {
  using Names = std::vector<std::string>;

  std::map<std::string, std::vector<Size>> shapes = {};
  std::optional<Names> fetch = {};
  std::optional<std::string> target = {};
  std::optional<Names> passes = {};
  Names disable_passes = {};
  Names plugins = {};  ///< Paths of shared libraries.
  Names kernels = {};  ///< Paths of kernel scripts.
  std::optional<int> threads = {};
  std::optional<bool> recompile = {};
  std::optional<int64_t> seed = {};
  std::optional<std::string> precision = {};
  Names keep_float32 = {};
  std::vector<std::map<std::string, Value>> samples = {};
  std::optional<double> tolerance = {};
  Names backends = {};
  std::optional<int> min_subgraph_size = {};
  Names keep_native = {};
  std::optional<bool> strict = {};
  std::map<std::string, std::map<std::string, std::string>> backend_options = {};
  std::optional<bool> cache = {};
  std::optional<std::string> cache_folder = {};
  std::optional<int64_t> memory_limit = {};
  std::optional<bool> map_weights = {};
};

namespace detail {

inline Value pair(const std::string& name, const Value& value) { return std::vector<Value>{name, value}; }

inline Value packed(const CompileOptions& options) {
  std::vector<Value> shapes;
  for (const auto& [input, sizes] : options.shapes) {
    std::vector<std::vector<int64_t>> axes;
    for (const Size& size : sizes) axes.push_back(size.bounds());
    shapes.push_back(pair(input, axes));
  }
  std::vector<Value> samples;
  for (const auto& sample : options.samples) {
    std::vector<Value> pairs;
    for (const auto& [input, value] : sample) pairs.push_back(pair(input, value));
    samples.emplace_back(pairs);
  }
  std::vector<Value> backend_options;
  for (const auto& [backend, own] : options.backend_options) {
    std::vector<Value> pairs;
    for (const auto& [name, value] : own) pairs.push_back(pair(name, value));
    backend_options.push_back(pair(backend, pairs));
  }
  return std::vector<Value>{
      pair("shapes", shapes),
      pair("fetch", options.fetch),
      pair("target", options.target),
      pair("passes", options.passes),
      pair("disable_passes", options.disable_passes),
      pair("plugins", options.plugins),
      pair("kernels", options.kernels),
      pair("threads", options.threads),
      pair("recompile", options.recompile),
      pair("seed", options.seed),
      pair("precision", options.precision),
      pair("keep_float32", options.keep_float32),
      pair("samples", samples),
      pair("tolerance", options.tolerance),
      pair("backends", options.backends),
      pair("min_subgraph_size", options.min_subgraph_size),
      pair("keep_native", options.keep_native),
      pair("strict", options.strict),
      pair("backend_options", backend_options),
      pair("cache", options.cache),
      pair("cache_folder", options.cache_folder),
      pair("memory_limit", options.memory_limit),
      pair("map_weights", options.map_weights),
  };
}

}  // namespace detail

/// Loads whatever Python's `load` does from a path. The model compiles again for inputs that break its guards.
inline Model compile(const std::string& path, const CompileOptions& options = {}) {
  FerruleModel* model = nullptr;
  detail::checked(ferrule_compile, path.c_str(), detail::packed(options).raw(), &model);
  return Model(model);
}

/// From the bytes of an ONNX model or of program text, which are copied.
inline Model compile_memory(const void* data, size_t size, const CompileOptions& options = {}) {
  FerruleModel* model = nullptr;
  detail::checked(ferrule_compile_memory, data, size, detail::packed(options).raw(), &model);
  return Model(model);
}

/// Writes a .frl file without loading it, so the target may be one that this machine cannot run.
inline void compile_to_file(const std::string& path, const std::string& output_path,
                            const CompileOptions& options = {}) {
  detail::checked(ferrule_compile_to_file, path.c_str(), output_path.c_str(), detail::packed(options).raw());
}

/// Writes a .frl file with every variant compiled so far. It never replaces a file that the model is compiled from.
inline void save(const Model& model, const std::string& path) {
  detail::checked(ferrule_model_save, model.raw(), path.c_str());
}

/// Registers the compiler's packed functions, such as "plugin.add_pass", as compiling or loading a plugin also does.
inline void start_compiler() { detail::checked(ferrule_start_compiler); }

/// For the whole process: a function of one string, which may be called from any thread. With none, warnings are
/// dropped.
inline void set_warning_handler(const Value& handler) { detail::checked(ferrule_set_warning_handler, handler.raw()); }

}  // namespace ferrule::api

#endif
