#pragma once

#include <concepts>

#include "runtime/abi.h"
#include "runtime/bundle.h"

/// The description of a .frl file: each record with the numbers of its fields, for writing and reading alike.
///
/// Files last for ever, so a number never changes its meaning, and a new field must have a default that suits the files
/// which lack it. Give it a number below `first_optional_field` unless a reader may safely ignore it.
namespace ferrule::runtime::frl {

inline constexpr uint32_t first_optional_field = 64;

/// A Tensor, with its elements in the description.
struct InlineTensor {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::string data;
  std::vector<std::string> strings;
};

/// Either strings, or a range of the weights section.
struct WeightPlace {
  size_t offset = 0;
  size_t bytes = 0;
  std::optional<Tensor> strings;
};

/// An Artifact.
struct Build {
  Target target;
  std::string code;
  /// How much of the tables in abi.h the code may use.
  size_t services = 0;
  size_t maths = 0;
  Description description;
  std::vector<WeightPlace> weights;
  std::vector<DeviceKernel> device_kernels;
  /// How many must be repacked, if any must. A reader that cannot do so then knows the build to be too new.
  std::optional<size_t> repacked_weights;
};

/// Each build stays encoded, so that a reader can pass over one that is too new and take another.
struct EncodedVariant {
  std::vector<std::string> builds;
};

struct Contents {
  Signature signature;
  std::vector<EncodedVariant> variants;
};

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

void fields(auto& field, Is<Contents> auto& x) {
  field(1, x.signature.inputs);
  field(2, x.signature.outputs);
  field(3, x.signature.metadata);
  field(4, x.variants);
}
void fields(auto& field, Is<Metadata::value_type> auto& x) {
  field(1, x.first);
  field(2, x.second);
}
void fields(auto& field, Is<Port> auto& x) {
  field(1, x.name);
  field(2, x.dtype);
  field(3, x.shape);
  field(4, x.is_sequence);
  field(5, x.is_optional);
  field(6, x.has_default);
  field(7, x.key_dtype);
}
/// A shape that may be absent is a record, so that it differs from one with no axes.
void fields(auto& field, Is<std::vector<Axis>> auto& x) { field(1, x); }
void fields(auto& field, Is<Axis> auto& x) {
  field(1, x.min);
  field(2, x.max);
  field(3, x.name);
  field(4, x.typical);
}

void fields(auto& field, Is<EncodedVariant> auto& x) { field(1, x.builds); }
void fields(auto& field, Is<Build> auto& x) {
  field(1, x.target);
  field(2, x.code);
  field(3, x.services);
  field(4, x.maths);
  field(5, x.weights);
  field(6, x.description.inputs);
  field(7, x.description.guards);
  field(8, x.description.arguments);
  field(9, x.description.outputs);
  field(10, x.description.nodes);
  field(11, x.description.steps);
  field(12, x.description.functions);
  field(13, x.description.planned_bytes);
  field(14, x.description.device_weights);
  field(15, x.device_kernels);
  field(16, x.description.updates);
  field(17, x.repacked_weights);
  field(65, x.description.skips_padding);
  field(66, x.description.why_padding_is_computed);
  field(67, x.description.panels);
}
void fields(auto& field, Is<StateUpdate> auto& x) {
  field(1, x.input);
  field(2, x.output);
  field(3, x.growing_axis);
}
void fields(auto& field, Is<PanelWeight> auto& x) {
  field(1, x.weight);
  field(2, x.held.matrices);
  field(3, x.held.steps);
  field(4, x.held.columns);
  field(5, x.held.item_bytes);
  field(6, x.held.width);
  field(7, x.wanted_width);
}
void fields(auto& field, Is<DeviceKernel> auto& x) {
  field(1, x.name);
  field(2, x.ptx);
}
void fields(auto& field, Is<Target> auto& x) {
  field(1, x.name);
  field(2, x.triple);
  field(3, x.features);
}
void fields(auto& field, Is<WeightPlace> auto& x) {
  field(1, x.offset);
  field(2, x.bytes);
  field(3, x.strings);
}
void fields(auto& field, Is<InlineTensor> auto& x) {
  field(1, x.dtype);
  field(2, x.shape);
  field(3, x.data);
  field(4, x.strings);
}
void fields(auto& field, Is<SourceNode> auto& x) {
  field(1, x.name);
  field(2, x.op);
  field(3, x.backend);
  field(4, x.reason);
}
void fields(auto& field, Is<Step> auto& x) {
  field(1, x.kind);
  field(2, x.nodes);
  field(3, x.flops);
  field(4, x.bytes);
}

/// A guard has just one of these.
void fields(auto& field, Is<Guard> auto& x) {
  field.template choice<FitsShape>(1, x);
  field.template choice<EqualSizes>(2, x);
  field.template choice<HasValue>(3, x);
  field.template choice<IsGiven>(4, x);
}
void fields(auto& field, Is<FitsShape> auto& x) {
  field(1, x.input);
  field(2, x.shape);
}
void fields(auto& field, Is<EqualSizes> auto& x) {
  field(1, x.input);
  field(2, x.axis);
  field(3, x.other_input);
  field(4, x.other_axis);
}
void fields(auto& field, Is<HasValue> auto& x) {
  field(1, x.input);
  field(2, x.value);
}
void fields(auto& field, Is<IsGiven> auto& x) {
  field(1, x.input);
  field(2, x.is_given);
}

/// The bytes that a weight takes in the file. As in memory, there are always some to spare.
constexpr size_t room_for(size_t bytes) { return (bytes / buffer_alignment + 1) * buffer_alignment; }

}  // namespace ferrule::runtime::frl
