// A header-only C++17 wrapper over runtime.h. A failure is thrown as a ferrule::api::Error.
//
//     using namespace ferrule::api;
//     const Model model = Model::load("model.frl");
//     const auto outputs = model.run({{"x", tensor<float>({1, 3}, {0.5, 1, 2})}});
//     const std::vector<float> y = elements<float>(outputs.at("y"));
#ifndef FERRULE_RUNTIME_CPP_H
#define FERRULE_RUNTIME_CPP_H

#include <ferrule/cpp_api.h>
#include <ferrule/runtime.h>

#include <map>
#include <memory>

namespace ferrule::api {

namespace detail {

template <typename T>
std::string dtype_of() {
  static_assert(std::is_arithmetic_v<T>, "for other element types, fill in a FerruleTensor");
  if constexpr (std::is_same_v<T, bool>) return "bool";
  return (std::is_floating_point_v<T> ? "float" : std::is_signed_v<T> ? "int" : "uint") + std::to_string(8 * sizeof(T));
}

inline size_t element_count(const int64_t* shape, size_t rank) {
  size_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) count *= static_cast<size_t>(shape[axis]);
  return count;
}

}  // namespace detail

/// A tensor over the caller's memory, which must outlive it.
template <typename T>
Value tensor_view(const std::vector<int64_t>& shape, const T* data) {
  const std::string dtype = detail::dtype_of<T>();
  return Value::tensor({dtype.c_str(), shape.size(), shape.data(), const_cast<T*>(data)}, nullptr);
}

/// A tensor that owns its elements, which are numbers or std::strings in row-major order.
template <typename T>
Value tensor(const std::vector<int64_t>& shape, std::vector<T> elements) {
  const size_t count = detail::element_count(shape.data(), shape.size());
  if (elements.size() != count) {
    detail::refuse(std::to_string(count) + " elements, got " + std::to_string(elements.size()));
  }
  if constexpr (std::is_same_v<T, std::string>) {
    return detail::checked(ferrule_make_string_tensor, Value(std::move(elements)).raw(), shape.size(), shape.data());
  } else {
    const std::string dtype = detail::dtype_of<T>();
    // A std::vector<bool> holds bits.
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> stored;
    if constexpr (std::is_same_v<T, bool>) {
      stored.assign(elements.begin(), elements.end());
    } else {
      stored = std::move(elements);
    }
    const FerruleTensor view = {dtype.c_str(), shape.size(), shape.data(), stored.data()};
    return Value::tensor(view, std::move(stored));
  }
}

/// A copy of the elements of a tensor of just that type. `tensor.as<FerruleTensor>()` views numbers in place.
template <typename T>
std::vector<T> elements(const Value& tensor) {
  if constexpr (std::is_same_v<T, std::string>) {
    const Value parts = detail::checked(ferrule_read_string_tensor, tensor.raw());
    return parts.as<std::vector<Value>>()[0].as<std::vector<std::string>>();
  } else {
    const auto view = tensor.as<FerruleTensor>();
    if (view.dtype != detail::dtype_of<T>()) detail::refuse(detail::dtype_of<T>() + ", got " + view.dtype);
    const T* data = static_cast<const T*>(view.data);
    return std::vector<T>(data, data + detail::element_count(view.shape, view.rank));
  }
}

inline std::vector<int64_t> shape_of(const Value& tensor) {
  FerruleTensor view;
  if (ferrule_view_tensor(tensor.raw(), &view) != 0) return {view.shape, view.shape + view.rank};
  const Value parts = detail::checked(ferrule_read_string_tensor, tensor.raw());
  return parts.as<std::vector<Value>>()[1].as<std::vector<int64_t>>();
}

inline void load_plugin(const std::string& path) { detail::checked(ferrule_load_plugin, path.c_str()); }

/// Copies share one token.
class CancelToken {
 public:
  CancelToken() : token_(ferrule_cancel_token_create(), ferrule_cancel_token_free) {
    if (!token_) throw std::bad_alloc();
  }

  void cancel() const { ferrule_cancel(token_.get()); }
  const FerruleCancelToken* raw() const { return token_.get(); }

 private:
  std::shared_ptr<FerruleCancelToken> token_;
};

// In both, zero means the default.
struct LoadOptions {
  int32_t threads = 0;
  int64_t memory_limit = 0;
  bool borrow_memory = false;
  bool map_weights = false;

  FerruleLoadOptions raw() const {
    return {sizeof(FerruleLoadOptions), memory_limit, threads, borrow_memory ? 1 : 0, map_weights ? 1 : 0};
  }
};

struct RunOptions {
  double timeout_seconds = 0;
  std::optional<CancelToken> cancel = std::nullopt;

  FerruleRunOptions raw() const {
    return {sizeof(FerruleRunOptions), timeout_seconds, cancel ? cancel->raw() : nullptr};
  }
};

/// Copies share one model, which any number of threads may run at once.
class Model {
 public:
  /// Takes over the model.
  explicit Model(FerruleModel* model) : model_(model, ferrule_model_free) {}

  static Model load(const std::string& path, const LoadOptions& options = {}) {
    const FerruleLoadOptions raw = options.raw();
    FerruleModel* model = nullptr;
    detail::checked(ferrule_model_load, path.c_str(), &raw, &model);
    return Model(model);
  }

  static Model load_memory(const void* data, size_t size, const LoadOptions& options = {}) {
    const FerruleLoadOptions raw = options.raw();
    FerruleModel* model = nullptr;
    detail::checked(ferrule_model_load_memory, data, size, &raw, &model);
    return Model(model);
  }

  /// The text and arrays of a port live as long as the model.
  std::vector<FerrulePort> inputs() const { return ports(ferrule_model_input); }
  std::vector<FerrulePort> outputs() const { return ports(ferrule_model_output); }

  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> pairs;
    for (size_t i = 0; const char* key = ferrule_model_metadata_key(raw(), i); ++i) {
      pairs[key] = ferrule_model_metadata(raw(), key);
    }
    return pairs;
  }

  /// Takes and returns values by name, as ferrule_model_run_values describes them.
  std::map<std::string, Value> run(const std::map<std::string, Value>& inputs, const RunOptions& options = {}) const {
    const std::vector<FerruleValue> in_order = ordered(inputs);
    const FerruleRunOptions raw_options = options.raw();
    return named(detail::checked(ferrule_model_run_values, raw(), in_order.data(), in_order.size(), &raw_options),
                 ferrule_model_output);
  }

  /// Runs on the caller's memory, as ferrule_model_run does.
  void run_into(const std::vector<FerruleTensor>& inputs, std::vector<FerruleBuffer>& outputs,
                const RunOptions& options = {}) const {
    const FerruleRunOptions raw_options = options.raw();
    detail::checked(ferrule_model_run, raw(), inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                    &raw_options);
  }

  const FerruleModel* raw() const { return model_.get(); }

 private:
  friend class Stream;
  using PortAt = const FerrulePort* (*)(const FerruleModel*, size_t);

  std::vector<FerruleValue> ordered(const std::map<std::string, Value>& inputs) const {
    std::vector<FerruleValue> in_order(ferrule_model_input_count(raw()));
    for (const auto& [name, value] : inputs) in_order[find_input(name)] = value.raw();
    return in_order;
  }

  std::map<std::string, Value> named(const Value& list, PortAt port_at) const {
    const auto values = list.as<std::vector<Value>>();
    std::map<std::string, Value> by_name;
    for (size_t i = 0; i < values.size(); ++i) by_name[port_at(raw(), i)->name] = values[i];
    return by_name;
  }

  std::vector<FerrulePort> ports(PortAt port_at) const {
    std::vector<FerrulePort> all;
    while (const FerrulePort* port = port_at(raw(), all.size())) all.push_back(*port);
    return all;
  }

  size_t find_input(const std::string& name) const {
    for (size_t i = 0; const FerrulePort* port = ferrule_model_input(raw(), i); ++i) {
      if (port->name == name) return i;
    }
    throw Error(FERRULE_INPUT_ERROR, "the model has no input named \"" + name + "\"");
  }

  std::shared_ptr<FerruleModel> model_;
};

/// A series of runs in which some outputs stay inside and feed the next run. A copy goes its own way.
class Stream {
 public:
  /// `carry` maps the names of those outputs to their inputs. The usual names need none.
  explicit Stream(Model model, const std::map<std::string, std::string>& carry = {}) : model_(std::move(model)) {
    std::vector<FerruleCarry> pairs;
    for (const auto& [output, input] : carry) pairs.push_back({output.c_str(), input.c_str()});
    detail::checked(ferrule_stream_create, model_.raw(), pairs.data(), pairs.size(), &stream_);
  }
  Stream(const Stream& other) : model_(other.model_) { detail::checked(ferrule_stream_copy, other.stream_, &stream_); }
  Stream(Stream&& other) noexcept : model_(std::move(other.model_)) { std::swap(stream_, other.stream_); }
  Stream& operator=(Stream other) noexcept {
    std::swap(model_, other.model_);
    std::swap(stream_, other.stream_);
    return *this;
  }
  ~Stream() { ferrule_stream_free(stream_); }

  /// As Model::run. An output that is carried is none.
  std::map<std::string, Value> run(const std::map<std::string, Value>& inputs, const RunOptions& options = {}) {
    const std::vector<FerruleValue> in_order = model_.ordered(inputs);
    const FerruleRunOptions raw_options = options.raw();
    return model_.named(
        detail::checked(ferrule_stream_run_values, stream_, in_order.data(), in_order.size(), &raw_options),
        ferrule_model_output);
  }

  int64_t length() const { return ferrule_stream_length(stream_); }
  void rewind(int64_t length) { detail::checked(ferrule_stream_rewind, stream_, length); }
  void reset() { rewind(0); }
  /// For each input, a copy of its state, or none.
  std::map<std::string, Value> state() const {
    return model_.named(detail::checked(ferrule_stream_state, stream_), ferrule_model_input);
  }

  FerruleStream* raw() { return stream_; }

 private:
  Model model_;
  FerruleStream* stream_ = nullptr;
};

}  // namespace ferrule::api

#endif
