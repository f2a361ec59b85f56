#include "conversion.h"

#include <algorithm>

#include "engine.h"

namespace ferrule::onednn {
namespace {

using Values = std::vector<api::Value>;

/// Most of oneDNN's kernels stop here, though its descriptors go on to 12.
constexpr size_t max_rank = 6;

int64_t read_size(const api::Value& size, int64_t least) {
  if (size.raw().tag == FERRULE_INT) return size.as<int64_t>();
  return std::max(ask("graph.profile", size).as<Values>().at(1).as<int64_t>(), least);
}

Dims read_sizes(const api::Value& sizes, int64_t least) {
  Dims result;
  for (const api::Value& size : sizes.as<Values>()) result.push_back(read_size(size, least));
  return result;
}

Dims shape_of(const api::Value& value) {
  const auto dtype = ask("graph.dtype", value).as<std::string>();
  if (dtype != "float32") refuse("it takes float32, not " + dtype);
  Dims shape = read_sizes(ask("graph.shape", value), 1);
  if (shape.size() > max_rank) refuse("it takes tensors of at most " + std::to_string(max_rank) + " axes");
  return shape;
}

std::vector<void*> addresses_of(const std::vector<FerruleTensor>& tensors) {
  std::vector<void*> addresses;
  for (const FerruleTensor& tensor : tensors) addresses.push_back(tensor.data);
  return addresses;
}

}  // namespace

Node::Node(const api::Value& node, std::vector<Id> operands, Dims result_shape)
    : inputs(std::move(operands)), shape(std::move(result_shape)) {
  for (const Values& pair : ask("graph.fields", node).as<std::vector<Values>>()) {
    fields_.emplace(pair[0].as<std::string>(), pair[1]);
  }
}

int64_t Node::size(const std::string& name) const { return read_size(fields_.at(name), 1); }
Dims Node::sizes(const std::string& name) const { return read_sizes(fields_.at(name), 0); }

Id Conversion::tensor_for(const api::Value& value) {
  const auto key = ask("graph.id", value).as<int64_t>();
  if (const auto found = tensors_.find(key); found != tensors_.end()) return found->second;
  Tensor tensor{shape_of(value), nullptr};
  if (const api::Value constant = ask("graph.constant", value); !constant.is_none()) {
    tensor.constant = {std::make_shared<api::Value>(constant), static_cast<float*>(constant.as<FerruleTensor>().data)};
  }
  has_empty_tensor_ |= element_count(tensor.shape) == 0;
  return tensors_[key] = network_.add(std::move(tensor));
}

void Conversion::convert(const api::Value& node, const Converter& converter) {
  std::vector<Id> operands;
  for (const api::Value& input : ask("graph.inputs", node).as<Values>()) operands.push_back(tensor_for(input));
  const api::Value output = ask("graph.outputs", node).as<Values>().at(0);
  const Dims shape = shape_of(output);
  has_empty_tensor_ |= element_count(shape) == 0;
  if (has_empty_tensor_) return;
  tensors_[ask("graph.id", output).as<int64_t>()] = converter(network_, Node(node, operands, shape));
}

api::Value Conversion::build() {
  // An engine that declines its runs leaves the group offloaded for other shapes, which a failure here would not.
  if (has_empty_tensor_) {
    return [](const api::Value&, const api::Value&, const api::Value&) { return "oneDNN takes no empty tensors"; };
  }
  for (const api::Value& value : ask("graph.inputs", group_).as<Values>()) network_.inputs.push_back(tensor_for(value));
  for (const api::Value& value : ask("graph.outputs", group_).as<Values>()) {
    network_.outputs.push_back(tensor_for(value));
  }
  return [engine = std::make_shared<Engine>(std::move(network_), threads_)](
             const std::vector<FerruleTensor>& inputs, const std::vector<FerruleTensor>& outputs,
             const api::Value& /*sizes*/) -> std::optional<std::string> {
    if (engine->run(addresses_of(inputs), addresses_of(outputs))) return std::nullopt;
    return "a value is NaN or infinite, which oneDNN could turn into a number";
  };
}

}  // namespace ferrule::onednn
