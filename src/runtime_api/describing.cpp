#include <algorithm>

#include "runtime_api/model_handle.h"

using namespace ferrule;

c_interface::PortView::PortView(const runtime::Port& port) {
  for (const runtime::Axis& axis : port.shape ? std::span(*port.shape) : std::span<const runtime::Axis>()) {
    shape_.push_back(axis.is_fixed() ? axis.min : -1);
    min_shape_.push_back(axis.min);
    max_shape_.push_back(axis.max);
    axis_names_.push_back(axis.name.c_str());
  }
  view_ = {.name = port.name.c_str(),
           .dtype = long_name_of(port.dtype).data(),
           .rank = port.shape ? std::ssize(shape_) : -1,
           .shape = shape_.data(),
           .min_shape = min_shape_.data(),
           .max_shape = max_shape_.data(),
           .axis_names = axis_names_.data(),
           .is_sequence = port.is_sequence,
           .is_optional = port.is_optional,
           .has_default = port.has_default,
           .key_dtype = port.key_dtype ? long_name_of(*port.key_dtype).data() : nullptr};
}

FerruleModel::FerruleModel(std::unique_ptr<const runtime::Model> loaded)
    : model(std::move(loaded)),
      inputs(model->inputs().begin(), model->inputs().end()),
      outputs(model->outputs().begin(), model->outputs().end()) {}

size_t ferrule_model_input_count(const FerruleModel* model) { return model == nullptr ? 0 : model->inputs.size(); }
size_t ferrule_model_output_count(const FerruleModel* model) { return model == nullptr ? 0 : model->outputs.size(); }

const FerrulePort* ferrule_model_input(const FerruleModel* model, size_t index) {
  return index < ferrule_model_input_count(model) ? model->inputs[index].get() : nullptr;
}

const FerrulePort* ferrule_model_output(const FerruleModel* model, size_t index) {
  return index < ferrule_model_output_count(model) ? model->outputs[index].get() : nullptr;
}

const char* ferrule_model_metadata_key(const FerruleModel* model, size_t index) {
  if (model == nullptr || index >= model->model->metadata().size()) return nullptr;
  return model->model->metadata()[index].first.c_str();
}

const char* ferrule_model_metadata(const FerruleModel* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  // As in Python, the last of several with one key counts. C sees a key only up to its first zero byte.
  const runtime::Metadata& pairs = model->model->metadata();
  const auto has_key = [&](const auto& pair) { return std::strcmp(pair.first.c_str(), key) == 0; };
  const auto found = std::find_if(pairs.rbegin(), pairs.rend(), has_key);
  return found == pairs.rend() ? nullptr : found->second.c_str();
}
