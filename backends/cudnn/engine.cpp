#include "engine.h"

#include <ferrule/cuda.h>

#include <algorithm>
#include <span>

#include "calls/call.h"
#include "weights.h"

namespace ferrule::cudnn {
namespace {

using List = std::vector<api::Value>;

/// The addresses of one run: 0, the workspace, and then the group's inputs and outputs.
using Bases = std::vector<int64_t>;
enum Base : uint8_t { Zero, Workspace, FirstTensor };

struct Place {
  size_t base = Zero;
  int64_t offset = 0;
};

/// Hands out the blocks of the workspace, each to one tensor at a time.
class Scratch {
 public:
  int64_t take(size_t bytes) {
    constexpr size_t alignment = 256;
    bytes = (bytes + alignment - 1) / alignment * alignment;
    if (const auto fit = free_.lower_bound(bytes); fit != free_.end()) return free_.extract(fit).mapped();
    sizes_[end] = bytes;
    return std::exchange(end, end + static_cast<int64_t>(bytes));
  }
  void give_back(int64_t offset) { free_.emplace(sizes_.at(offset), offset); }

  int64_t end = 0;

 private:
  std::map<int64_t, size_t> sizes_;
  std::multimap<size_t, int64_t> free_;
};

class Engine {
 public:
  explicit Engine(const Network& network) {
    size_t base = FirstTensor;
    for (const char* ends : {"graph.inputs", "graph.outputs"}) {
      for (const api::Value& value : ask(ends, network.group).as<List>()) {
        places_[ask("graph.id", value).as<int64_t>()] = {base++};
      }
    }
    size_t most_bytes = 0;
    for (const Step& step : network.steps) {
      calls_.push_back({call_for(step.layer)});
      most_bytes = std::max(most_bytes, calls_.back().call->workspace_bytes);
    }
    if (most_bytes > 0) scratch_.take(most_bytes);  // So the libraries' part is at the start.
    place_tensors(network.steps);
  }

  int64_t workspace_bytes() const { return scratch_.end; }

  void launch(void* stream, const Bases& bases) const {
    for (const auto& [call, places] : calls_) {
      Launch launch{.workspace = reinterpret_cast<void*>(bases[Workspace]), .stream = stream};
      for (size_t role = 0; role < places.size(); ++role) {
        launch.tensors[role] = reinterpret_cast<void*>(bases.at(places[role].base) + places[role].offset);
      }
      start(*call, launch);
    }
  }

 private:
  struct PlacedCall {
    std::shared_ptr<const Call> call;
    ByRole<Place> places = {};
  };

  void place_tensors(const std::vector<Step>& steps) {
    std::map<int64_t, int> uses_left;
    for (const Step& step : steps) {
      for (const Tensor& tensor : step.tensors) ++uses_left[tensor.id];
    }
    for (size_t i = 0; i < steps.size(); ++i) {
      const auto& [layer, tensors] = steps[i];
      if (!places_.contains(tensors[Result].id))
        places_[tensors[Result].id] = {Workspace, scratch_.take(layer.bytes(Result))};
      for (size_t role = 0; role < tensors.size(); ++role) {
        const Tensor& tensor = tensors[role];
        if (tensor.id < 0) continue;
        const Place place = tensor.constant.is_none() ? places_.at(tensor.id) : upload(tensor, layer.precision);
        if (--uses_left[tensor.id] == 0 && place.base == Workspace) scratch_.give_back(place.offset);
        calls_[i].places[role] = place;
      }
    }
  }

  Place upload(const Tensor& constant, Precision precision) {
    FerruleTensor view = {};
    ferrule_view_device_tensor(weights_.emplace_back(uploaded(constant, precision))->on_device.raw(), &view);
    return {Zero, reinterpret_cast<int64_t>(view.data)};
  }

  std::map<int64_t, Place> places_;  ///< By `graph.id`.
  Scratch scratch_;
  std::vector<PlacedCall> calls_;
  std::vector<std::shared_ptr<const Weights>> weights_;
};

/// Why the libraries cannot take these sizes, though they may take others.
std::optional<std::string> objection_to(const Step& step) {
  for (const Tensor& tensor : step.tensors) {
    const int64_t count = element_count(tensor.shape);
    if (count == 0 || count > INT32_MAX) return "the libraries take tensors of 1 to 2^31 - 1 elements";
  }
  const auto* attention = std::get_if<Attention>(&step.layer.operation);
  if (attention != nullptr && attention->keys[2] == 1) return "cuDNN's attention needs more than one key";
  return std::nullopt;
}

/// What `cuda.enqueue` calls, with the stream, the workspace and any number of addresses. It owns the engine.
api::Value work_of(std::unique_ptr<Engine> engine) {
  const FerruleCallback launch = [](void* state, const FerruleValue* arguments, size_t count, FerruleValue* result) {
    return api::guarded(result, [&] {
      Bases bases{0};
      for (const FerruleValue& address : std::span(arguments, count).subspan(1)) bases.push_back(address.as.integer);
      static_cast<const Engine*>(state)->launch(reinterpret_cast<void*>(arguments[0].as.integer), bases);
    });
  };
  const FerruleDeleter destroy = [](void* state) { delete static_cast<Engine*>(state); };
  FerruleValue result = {};
  return value_from(ferrule_make_function(launch, engine.release(), destroy, &result), result);
}

}  // namespace

api::Value build_engine(const Network& network) {
  for (const Step& step : network.steps) {
    // An engine that declines its runs leaves the group offloaded for other shapes, which a failure here would not.
    if (const std::optional<std::string> reason = objection_to(step)) {
      return [reason](const api::Value&, const api::Value&, const api::Value&) { return reason; };
    }
  }
  std::unique_ptr<Engine> engine;
  ask("cuda.call", [&] { engine = std::make_unique<Engine>(network); });
  const api::Value bytes = engine->workspace_bytes();
  return [enqueue = api::get_function("cuda.enqueue"), work = work_of(std::move(engine)), bytes](
             const List& inputs, const List& outputs, const api::Value& /*sizes*/) {
    std::vector<FerruleValue> arguments{work.raw(), bytes.raw()};
    for (const List* tensors : {&inputs, &outputs}) {
      for (const api::Value& tensor : *tensors) arguments.push_back(tensor.raw());
    }
    FerruleValue result = {};
    value_from(ferrule_call(enqueue.raw(), arguments.data(), arguments.size(), &result), result);
  };
}

}  // namespace ferrule::cudnn
