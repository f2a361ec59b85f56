#include "importers/paddle/input_shapes.h"

#include <algorithm>

#include "importers/common/common.h"
#include "loop/simplify.h"

namespace ferrule::paddle {
namespace {

struct InputAxis {
  size_t input = 0;
  size_t axis = 0;
  std::optional<int64_t> declared;
  std::optional<SizeRange> requested;  ///< By the option `shapes`.
  std::optional<int64_t> in_run;
  bool is_pinned = false;  ///< Whether the graph admits only the declared size.
};

enum class Assumption : uint8_t {
  Declared,  ///< The declared sizes hold, and inputs that are declared alike have one shape.
  Nothing,
  ThisRun,
};

SizeRange range_of(const InputAxis& axis, Assumption assumption) {
  if (assumption == Assumption::ThisRun && axis.in_run) return {*axis.in_run, *axis.in_run};
  if (axis.requested) return *axis.requested;
  if (axis.declared && (axis.is_pinned || assumption == Assumption::Declared)) return {*axis.declared, *axis.declared};
  return {.typical = axis.in_run ? axis.in_run : axis.declared};
}

class InputAxes {
 public:
  InputAxes(const std::vector<Variable>& inputs, const ImportOptions& options) : inputs_(inputs), options_(options) {
    for (size_t input = 0; input < inputs.size(); ++input) add_axes(input);
  }

  InputShapes shapes(Assumption assumption) const {
    return [this, assumption](GraphBuilder& graph) {
      std::vector<Shape> shapes(inputs_.size());
      for (const InputAxis& axis : axes_) {
        const size_t twin = assumption == Assumption::Declared ? first_declared_like(axis.input) : axis.input;
        shapes[axis.input].push_back(twin != axis.input ? shapes[twin][axis.axis] : make_dim(axis, assumption, graph));
      }
      return shapes;
    };
  }

  bool has_guesses() const {
    return std::ranges::any_of(axes_, [](const InputAxis& axis) { return axis.declared && !axis.requested; });
  }

  /// Looks for checks of the form `size == declared` in a program that assumes nothing.
  void pin_required_sizes(const Program& open) {
    for (const auto& node : open.body().nodes) {
      for (const Requirement& requirement : node->requirements) {
        if (requirement.condition.operation() != loop::Operation::Equal) continue;
        for (InputAxis& axis : axes_) {
          if (!axis.declared || axis.requested || axis.is_pinned) continue;
          const Dim& size = open.inputs()[axis.input].shape()[axis.axis];
          axis.is_pinned = loop::same(requirement.condition, loop::simplify(size == *axis.declared));
        }
      }
    }
  }

  std::vector<DeclaredPort> ports() const {
    std::vector<DeclaredPort> ports;
    for (const Variable& input : inputs_)
      ports.push_back({input.external_name, input.dtype, std::vector<DeclaredAxis>()});
    for (const InputAxis& axis : axes_)
      ports[axis.input].shape->push_back({axis.is_pinned ? axis.declared : std::nullopt});
    return ports;
  }

 private:
  void add_axes(size_t input) {
    const std::string& name = inputs_[input].external_name;
    const std::vector<int64_t>& declared = inputs_[input].shape;
    const auto* ranges = options_.shapes.contains(name) ? &options_.shapes.at(name) : nullptr;
    const bool is_given = options_.run_inputs && options_.run_inputs->contains(name);
    const std::vector<int64_t> given = is_given ? options_.run_inputs->at(name).tensor().shape() : declared;
    for (const size_t rank : {given.size(), ranges != nullptr ? ranges->size() : declared.size()}) {
      if (rank != declared.size())
        throw input_error("the input \"{}\" has rank {}, not {}", name, declared.size(), rank);
    }
    if (declared.size() > max_rank) throw unsupported_error("the input \"{}\" has more than {} axes", name, max_rank);
    for (size_t i = 0; i < declared.size(); ++i) {
      if (declared[i] > SizeRange().max) throw unsupported_error("the input \"{}\" has the size {}", name, declared[i]);
      InputAxis& axis = axes_.emplace_back(InputAxis{input, i});
      if (declared[i] >= 0) axis.declared = declared[i];
      if (ranges != nullptr) axis.requested = (*ranges)[i];
      if (is_given) axis.in_run = given[i];
    }
  }

  size_t first_declared_like(size_t input) const {
    const auto is_as_declared = [&](size_t each) { return !options_.shapes.contains(inputs_[each].external_name); };
    for (size_t other = 0; other < input && is_as_declared(input); ++other) {
      if (is_as_declared(other) && inputs_[other].shape == inputs_[input].shape) return other;
    }
    return input;
  }

  Dim make_dim(const InputAxis& axis, Assumption assumption, GraphBuilder& graph) const {
    return input_size(graph, inputs_[axis.input].external_name, axis.axis, range_of(axis, assumption));
  }

  const std::vector<Variable>& inputs_;
  const ImportOptions& options_;
  std::vector<InputAxis> axes_;
};

/// Nothing if the graph needs a number for some size, as it does for the length of an axis that it takes apart, or to
/// know that `squeeze` leaves an axis. A fault of the model itself is met again when it is imported with numbers.
std::optional<Program> open_program(const InputAxes& axes, ProgramMaker make) {
  try {
    return make(axes.shapes(Assumption::Nothing));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported && error.kind() != ErrorKind::Model) throw;
    return std::nullopt;
  }
}

std::vector<DeclaredPort> with_optional_ports(std::vector<DeclaredPort> ports,
                                              const std::vector<Variable>& all_inputs) {
  for (size_t i = 0; i < all_inputs.size(); ++i) {
    const Variable& input = all_inputs[i];
    if (i < ports.size() && ports[i].name == input.external_name) continue;
    ports.insert(ports.begin() + static_cast<int64_t>(i), {.name = input.external_name,
                                                           .dtype = input.dtype,
                                                           .shape = std::vector<DeclaredAxis>(input.shape.size()),
                                                           .is_optional = true});
  }
  return ports;
}

}  // namespace

ImportedModel import_with_shapes(const std::vector<Variable>& inputs, const std::vector<Variable>& all_inputs,
                                 const ImportOptions& options, ProgramMaker make) {
  Names names;
  for (const Variable& input : all_inputs) names.push_back(input.external_name);
  check_shape_names(options, names);
  InputAxes axes(inputs, options);
  if (axes.has_guesses()) {
    if (const std::optional<Program> open = open_program(axes, make)) axes.pin_required_sizes(*open);
  }
  ImportedModel imported{.inputs = with_optional_ports(axes.ports(), all_inputs)};
  if (options.run_inputs) imported.program = open_program(axes, make);
  if (!imported.program)
    imported.program = make(axes.shapes(options.run_inputs ? Assumption::ThisRun : Assumption::Declared));
  return imported;
}

}  // namespace ferrule::paddle
