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

/// A member for each row of options.def. One that is not set has its default.
struct CompileOptions {
  using Names = std::vector<std::string>;
  using ValueNames = std::optional<Names>;
  using PassNames = std::optional<Names>;
  using Plugins = Names;  ///< Paths of shared libraries.
  using Kernels = Names;  ///< Paths of kernel scripts.
  using Text = std::optional<std::string>;
  using PrecisionName = Text;
  using CacheLocation = Text;
  using Flag = std::optional<bool>;
  using CacheSwitch = Flag;
  using Count = std::optional<int>;
  using OptionalCount = Count;
  using Integer = std::optional<int64_t>;
  using Bytes = Integer;
  using Real = std::optional<double>;
  using Shapes = std::map<std::string, std::vector<Size>>;
  using Samples = std::vector<std::map<std::string, Value>>;
  using BackendOptions = std::map<std::string, std::map<std::string, std::string>>;

#define FERRULE_OPTION(name, Kind, ...) Kind name = {};
#include <ferrule/options.def>
#undef FERRULE_OPTION
};

namespace detail {

template <typename T>
Value packed(const T& value) {
  return value;
}
inline Value packed(const Size& size) { return size.bounds(); }
template <typename T>
Value packed(const std::map<std::string, T>& map);

template <typename T>
Value packed(const std::vector<T>& list) {
  std::vector<Value> items;
  for (const T& item : list) items.push_back(packed(item));
  return items;
}

template <typename T>
Value packed(const std::map<std::string, T>& map) {
  std::vector<Value> pairs;
  for (const auto& [name, item] : map) pairs.emplace_back(std::vector<Value>{name, packed(item)});
  return pairs;
}

inline Value packed(const CompileOptions& options) {
  std::map<std::string, Value> named;
#define FERRULE_OPTION(name, ...) named.emplace(#name, packed(options.name));
#include <ferrule/options.def>
#undef FERRULE_OPTION
  return packed(named);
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
