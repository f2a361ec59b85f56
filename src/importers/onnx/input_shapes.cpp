#include <algorithm>

#include "importers/common/common.h"
#include "importers/onnx/input_roles.h"
#include "importers/onnx/ports.h"

namespace ferrule::onnx {
namespace {

/// One axis of one input, or several that are taken to be equal.
struct InputSize {
  Specialisation::InputAxis axis;
  std::string name;
  AxisRole role = AxisRole::Plain;
  SizeRange range;
  std::optional<int64_t> in_run;

  /// Narrows this to what `other` allows as well, and returns whether one size can be both.
  bool merge(const InputSize& other) {
    range = {std::max(range.min, other.range.min), std::min(range.max, other.range.max),
             range.typical ? range.typical : other.range.typical};
    if (in_run && other.in_run && in_run != other.in_run) return false;
    if (!in_run) in_run = other.in_run;
    return in_run ? range.min <= *in_run && *in_run <= range.max : range.min <= range.max;
  }
};

/// Exporters write these for a size that they know nothing about.
bool is_placeholder(const std::string& name) { return name.empty() || name == "?" || name == "-1"; }

std::vector<InputSize> sizes_of(const ValueInfo& input, const InputRoles& roles, const ImportOptions& options) {
  const ffi::Any* given = run_input(options, input.name);
  const auto* ranges = options.shapes.contains(input.name) ? &options.shapes.at(input.name) : nullptr;
  if (!input.shape && ranges == nullptr && given == nullptr) {
    if (options.run_inputs) throw input_error("the input \"{}\" is missing", input.name);
    throw MustSpecialise{fmt::format("the model does not declare the rank of the input \"{}\"", input.name)};
  }
  const size_t rank = input.shape ? input.shape->size() : ranges ? ranges->size() : given->tensor().shape().size();
  if (ranges != nullptr && ranges->size() != rank) {
    throw input_error("`shapes` gives {} sizes for the input \"{}\", which has rank {}", ranges->size(), input.name,
                      rank);
  }
  if (given != nullptr && given->tensor().shape().size() != rank) {
    throw input_error("the input \"{}\" must have rank {}, not {}", input.name, rank, given->tensor().shape().size());
  }

  std::vector<InputSize> sizes(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const DeclaredAxis declared = input.shape ? (*input.shape)[axis] : DeclaredAxis();
    InputSize& size = sizes[axis];
    size.axis = {input.name, axis};
    size.role = roles.of(input.name, static_cast<int64_t>(axis), std::ssize(sizes));
    if (!is_placeholder(declared.name)) size.name = declared.name;
    if (declared.size) size.range = {*declared.size, *declared.size};
    if (ranges != nullptr) size.range = (*ranges)[axis].value_or(size.range);
    if (given != nullptr) size.in_run = given->tensor().shape()[axis];
  }
  return sizes;
}

/// By name and role. Nothing for those whose axes cannot all be equal.
using MergedSizes = std::map<std::pair<std::string, AxisRole>, std::optional<InputSize>>;

MergedSizes merge_by_name(const std::vector<InputSize>& sizes) {
  MergedSizes merged;
  for (const InputSize& size : sizes) {
    if (size.name.empty()) continue;
    std::optional<InputSize>& shared = merged.try_emplace({size.name, size.role}, size).first->second;
    if (shared && !shared->merge(size)) shared.reset();
  }
  return merged;
}

Dim make_dim(const InputSize& size, Specialisation& specialisation, GraphBuilder& graph) {
  using enum Specialisation::Size;
  const auto& [input, axis] = size.axis;
  SizeRange range = size.range;
  if (const auto assumed = specialisation.size_of(size.axis); assumed != Nothing && size.in_run) {
    const bool is_exact = assumed == Exact || *size.in_run <= 1;
    range.min = is_exact ? *size.in_run : std::max<int64_t>(range.min, 2);
    range.max = is_exact ? *size.in_run : range.max;
  }
  Dim dim = input_size(graph, input, axis, range, size.name);
  if (is_symbol(dim)) specialisation.add_symbol(dim, size.axis);
  return dim;
}

}  // namespace

const ffi::Any* run_input(const ImportOptions& options, const std::string& name) {
  if (!options.run_inputs) return nullptr;
  const auto found = options.run_inputs->find(name);
  return found == options.run_inputs->end() || found->second.is_none() ? nullptr : &found->second;
}

std::map<std::string, Shape> input_shapes(const Graph& main, const std::vector<ValueInfo>& inputs,
                                          const ImportOptions& options, Specialisation& specialisation,
                                          GraphBuilder& graph) {
  const InputRoles roles(main);
  std::map<std::string, Shape> shapes;
  std::vector<InputSize> sizes;
  for (const ValueInfo& input : inputs) {
    if (!input.is_tensor()) continue;
    shapes[input.name] = {};
    std::ranges::move(sizes_of(input, roles, options), std::back_inserter(sizes));
  }

  const auto merged = merge_by_name(sizes);
  std::map<Specialisation::InputAxis, Dim> dims;
  for (const InputSize& own : sizes) {
    const InputSize size = own.name.empty() ? own : merged.at({own.name, own.role}).value_or(own);
    Dim& dim = dims[size.axis];
    if (!dim.defined()) dim = make_dim(size, specialisation, graph);
    shapes[own.axis.first].push_back(dim);
  }
  return shapes;
}

}  // namespace ferrule::onnx
