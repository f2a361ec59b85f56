#include "verify/excerpts.h"

#include <algorithm>
#include <cctype>

#include "graph/verify.h"
#include "loop/traverse.h"
#include "ops/sources.h"
#include "verify/node_copier.h"

namespace ferrule::verify {
namespace {

bool is_handle(Value value) { return value.dtype() == DType::Handle; }

void add_symbols(std::vector<Dim>& symbols, const Dim& dim) {
  if (dim.constant()) return;
  for (const Dim& symbol : loop::variables_in(dim)) symbols.push_back(symbol);
}

/// Names for inputs and outputs. They become the names of files in an archive, so they hold nothing but word
/// characters.
class PortNames {
 public:
  explicit PortNames(const std::unordered_set<std::string>& of_values) : of_values_(of_values) {}

  std::string of(Value value) {
    const std::string stem = word_like(value.name());
    return stem == value.name() ? stem : fresh(stem);
  }
  std::string fresh(const std::string& hint) {
    const std::string stem = word_like(hint);
    std::string name = stem;
    while (of_values_.contains(name) || !given_.insert(name).second) name = fmt::format("{}_{}", stem, ++suffix_);
    return name;
  }

 private:
  static std::string word_like(const std::string& name) {
    constexpr size_t most_characters = 100;
    std::string word = name.empty() ? "value" : name.substr(0, most_characters);
    std::ranges::replace_if(word, [](unsigned char c) { return c > 'z' || std::isalnum(c) == 0; }, '_');
    return word;
  }

  const std::unordered_set<std::string>& of_values_;
  std::unordered_set<std::string> given_;
  int suffix_ = 0;
};

}  // namespace

Excerpts::Excerpts(const Case& whole, const Options& options) : whole_(whole.trial), options_(options) {
  const Program& program = whole_.program();
  for (size_t i = 0; i < program.outputs().size(); ++i) known_values_[program.outputs()[i].id()] = whole.reference[i];
  for (const Value input : program.inputs()) {
    names_.insert(input.name());
    const ffi::Any& given = known_values_[input.id()] = whole_.inputs[runtime::find_input(whole_.ports, input.name())];
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      if (!is_symbol(input.dim(axis))) continue;
      binders_[input.dim(axis)->id] = nullptr;
      known_sizes_[input.dim(axis)->id] = given.tensor().shape()[axis];
    }
  }
  for (const auto& node : program.body().nodes) index(*node);
}

void Excerpts::index(const Node& node) {
  Operands& operands = operands_[&node];
  const auto add_operands = [&](const Node& reader) {
    operands.values.insert(operands.values.end(), reader.inputs.begin(), reader.inputs.end());
    for (const Region& region : reader.regions) {
      operands.values.insert(operands.values.end(), region.results.begin(), region.results.end());
    }
    for_each_dim(reader, [&](const Dim& dim) { add_symbols(operands.symbols, dim); });
  };
  add_operands(node);
  for (const Region& region : node.regions) for_each_node(region, add_operands);
  // Only what has been indexed so far lies outside the node.
  std::erase_if(operands.symbols, [&](const Dim& symbol) { return !binders_.contains(symbol->id); });
  std::erase_if(operands.values, [&](Value value) {
    return value.producer() != nullptr ? !operands_.contains(value.producer()) : !known_values_.contains(value.id());
  });

  for (const Dim& symbol : node.bound_symbols) binders_[symbol->id] = &node;
  for (const Value output : node.outputs) names_.insert(output.name());
  const auto varies = [&](Value value) {
    return value.producer() == nullptr || step_numbers_.contains(value.producer());
  };
  if (node.bound_symbols.empty() && std::ranges::none_of(operands.values, varies)) return;
  step_numbers_[&node] = steps_.size();
  steps_.push_back(&node);
}

Values Excerpts::values_crossing(size_t step) const {
  std::vector<bool> is_read_later(whole_.program().value_count());
  for (const Value output : whole_.program().outputs()) is_read_later[output.id()] = true;
  for (const Node* reader : std::span(steps_).subspan(step)) {
    for (const Value value : operands_.at(reader).values) is_read_later[value.id()] = true;
  }
  Values crossing;
  for (const Node* maker : std::span(steps_).first(step)) {
    for (const Value output : maker->outputs) {
      if (is_read_later[output.id()] && !is_handle(output)) crossing.push_back(output);
    }
  }
  return crossing;
}

std::vector<size_t> Excerpts::steps_behind(const Values& values) const {
  std::vector<size_t> steps;
  for (const Node* node : part_for({values}, [](const Node&) { return false; }).nodes) {
    if (step_numbers_.contains(node)) steps.push_back(step_numbers_.at(node));
  }
  return steps;
}

Case Excerpts::excerpt(size_t first_step, const Values& outputs) {
  const Part part = part_for({outputs}, [&](const Node& node) {
    const auto step = step_numbers_.find(&node);
    // A sequence lives only as long as its run, so nothing can be cut there.
    return step != step_numbers_.end() && step->second < first_step && std::ranges::none_of(node.outputs, is_handle);
  });
  Operands needed = part.given;
  needed.values.insert(needed.values.end(), outputs.begin(), outputs.end());
  learn(needed);
  Case result{trial_of(part, {outputs})};
  for (const Value output : outputs) result.reference.push_back(known_values_.at(output.id()));
  return result;
}

Excerpts::Part Excerpts::part_for(const Operands& wanted, IsOutside is_outside) const {
  Part part;
  std::unordered_set<const Node*> inside;
  std::unordered_set<int> seen_values;
  std::unordered_set<uint64_t> seen_symbols;
  const auto takes_in = [&](const Node* node) {
    if (node == nullptr || is_outside(*node)) return false;
    inside.insert(node);
    return true;
  };
  const auto need = [&](Operands operands) {
    for (const Value value : operands.values) {
      if (!seen_values.insert(value.id()).second || takes_in(value.producer())) continue;
      part.given.values.push_back(value);
      for (const Dim& dim : value.shape()) add_symbols(operands.symbols, dim);
    }
    for (const Dim& symbol : operands.symbols) {
      if (!seen_symbols.insert(symbol->id).second || takes_in(binders_.at(symbol->id))) continue;
      part.given.symbols.push_back(symbol);
    }
  };

  need(wanted);
  const auto& nodes = whole_.program().body().nodes;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!inside.contains(node->get())) continue;
    part.nodes.push_back(node->get());
    need(operands_.at(node->get()));
  }
  std::ranges::reverse(part.nodes);
  std::ranges::sort(part.given.values, {}, &Value::id);
  return part;
}

Trial Excerpts::trial_of(const Part& part, const Operands& wanted) const {
  Trial trial;
  NodeCopier copier(whole_.program(), options_);
  PortNames names(names_);
  std::unordered_set<uint64_t> bound;
  for (const Value value : part.given.values) {
    runtime::Port port = is_handle(value) ? whole_.ports[runtime::find_input(whole_.ports, value.name())]
                                          : runtime::Port{.dtype = value.dtype()};
    port.name = names.of(value);
    copier.add_input(value, port.name);
    trial.ports.push_back(std::move(port));
    trial.inputs.push_back(known_values_.at(value.id()));
    for (const Dim& dim : value.shape()) {
      if (is_symbol(dim)) bound.insert(dim->id);
    }
  }
  // Sizes stay symbols, since known ones would give other kernels. An empty input carries one that no other input has.
  for (const Dim& symbol : part.given.symbols) {
    if (bound.contains(symbol->id)) continue;
    const int64_t size = known_sizes_.at(symbol->id);
    if (size < 0 || size > loop::max_size) {
      copier.bind(symbol, size);
      continue;
    }
    trial.ports.push_back({names.fresh("size_of_" + symbol->name), DType::Bool});
    copier.graph().add_input(trial.ports.back().name, {DType::Bool, {int64_t{0}, symbol}});
    trial.inputs.emplace_back(Tensor::allocate(DType::Bool, {0, size}));
  }
  for (const Node* node : part.nodes) copier.copy(*node);

  Values outputs = copier.copies_of(wanted.values);
  std::vector<std::string> output_names;
  for (const Value value : wanted.values) output_names.push_back(names.of(value));
  for (const Dim& symbol : wanted.symbols) {
    outputs.push_back(ops::size_value(copier.graph(), symbol));
    output_names.push_back(names.fresh("size"));
  }
  trial.model.program = copier.graph().finish(std::move(outputs), std::move(output_names));
  verify_program(trial.program());
  return trial;
}

void Excerpts::learn(const Operands& wanted) {
  std::vector<const Node*> nodes;
  Operands results;
  const auto add_results = [&](const Node* node) {
    if (std::ranges::count(nodes, node) > 0) return;
    nodes.push_back(node);
    results.values.insert(results.values.end(), node->outputs.begin(), node->outputs.end());
    results.symbols.insert(results.symbols.end(), node->bound_symbols.begin(), node->bound_symbols.end());
  };
  for (const Value value : wanted.values) {
    if (known_values_.contains(value.id())) continue;
    add_results(value.producer());
    // A value can stand in for its node only together with the symbols of its shape.
    std::vector<Dim> symbols;
    for (const Dim& dim : value.shape()) add_symbols(symbols, dim);
    for (const Dim& symbol : symbols) {
      if (!known_sizes_.contains(symbol->id)) add_results(binders_.at(symbol->id));
    }
  }
  for (const Dim& symbol : wanted.symbols) {
    if (!known_sizes_.contains(symbol->id)) add_results(binders_.at(symbol->id));
  }
  if (nodes.empty()) return;

  const Part part = part_for(results, [&](const Node& node) { return known_nodes_.contains(&node); });
  const Outputs outputs = run_plainly(trial_of(part, results), options_);
  auto output = outputs.begin();
  for (const Value value : results.values) known_values_[value.id()] = *output++;
  for (const Dim& symbol : results.symbols) known_sizes_[symbol->id] = output++->tensor().at(0).integer();
  for (const Node* node : nodes) {
    if (std::ranges::none_of(node->outputs, is_handle)) known_nodes_.insert(node);
  }
}

}  // namespace ferrule::verify
