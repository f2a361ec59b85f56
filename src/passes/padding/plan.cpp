#include "passes/padding/plan.h"

#include <algorithm>
#include <ranges>

#include "graph/match.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/fused_attention.h"
#include "ops/reduction.h"
#include "ops/sources.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Operation;
using ReaderKind = PartialReader::Kind;

class PaddingPlanner {
 public:
  PaddingPlanner(const Program& program, Padding padding)
      : program_(program), padding_(padding), facts_(program.value_count()) {}

  std::variant<PaddingPlan, std::string> plan() && {
    for (const Value input : program_.inputs()) {
      of(input) = {.is_early = true, .is_from_inputs = true, .is_from_numbers = true};
    }
    for (const auto& node : program_.body().nodes) follow_tokens(*node);
    if (!plan_.rows.defined()) return std::string(no_padding_mask);

    for (size_t i = 0; i < program_.outputs().size(); ++i)
      read_output(program_.output_names()[i], program_.outputs()[i]);
    for (const auto& node : std::views::reverse(program_.body().nodes)) {
      const Facts result = node->outputs.size() == 1 ? of(node->output()) : Facts();
      if (result.layout && result.full_reader && !may_run_padded(*node, result)) return *result.full_reader;
      if (result.layout) {
        place_by_token(*node, result);
      } else if (!place_before_attention(*node, result)) {
        place_padded(*node);
      }
    }
    if (plan_.attentions.empty()) return std::string(no_padding_mask);
    if (padding_ == Padding::Auto && !list_features())
      return "the features of the tokens are not known before they are packed";
    return std::move(plan_);
  }

 private:
  struct Facts {
    bool is_early = false;  ///< Whether it can be computed before the tokens to keep are chosen.
    bool is_from_inputs = false;
    bool is_from_numbers = false;       ///< Whether inputs reach it other than as the indices of a table.
    std::optional<TokenLayout> layout;  ///< If it follows, token by token, from a packed attention.

    std::optional<TokenLayout> packed_as;  ///< How packed nodes read it.
    bool is_read_padded = false;
    std::optional<std::string> full_reader;  ///< If a reader needs all of its tokens: why that stops the packing.
  };

  Facts& of(Value x) { return facts_[x.id()]; }
  bool is_mask(Value x) { return of(x).is_early && of(x).is_from_inputs; }

  // Forwards.

  void follow_tokens(const Node& node) {
    Facts facts{.is_early = node.regions.empty() && !uses_late_symbols(node) &&
                            (node.op.form() != OpForm::Structural || is_any<Constant>(node))};
    late_symbols_.insert(late_symbols_.end(), node.bound_symbols.begin(), node.bound_symbols.end());
    for (const Value input : node.inputs) {
      facts.is_early = facts.is_early && of(input).is_early;
      facts.is_from_inputs = facts.is_from_inputs || of(input).is_from_inputs;
      facts.is_from_numbers = facts.is_from_numbers || of(input).is_from_numbers;
    }
    if (is_any<Gather>(node)) facts.is_from_numbers = of(node.inputs[0]).is_from_numbers;
    facts.layout = is_any<FusedAttention>(node) ? layout_of_attention(node) : layout_by_token(node);
    facts.is_early = facts.is_early && !facts.layout;
    for (const Value output : node.outputs) of(output) = facts;
  }

  bool uses_late_symbols(const Node& node) const {
    bool is_late = !node.bound_symbols.empty();
    if (late_symbols_.empty()) return is_late;
    for_each_dim(node, [&](const Dim& dim) {
      is_late = is_late || std::ranges::any_of(late_symbols_, [&](const Dim& s) { return loop::depends_on(dim, s); });
    });
    return is_late;
  }

  bool has_known_mask(const Node& attention) {
    const auto x = attention.op.as<FusedAttention>()->named<Value>(attention.inputs);
    const Values parts = x.bias ? Values{x.begins, x.ends, *x.bias} : Values{x.begins, x.ends};
    return std::ranges::all_of(parts, [&](Value part) { return of(part).is_early; }) &&
           std::ranges::any_of(parts, [&](Value part) { return is_mask(part); });
  }

  std::optional<TokenLayout> layout_of_attention(const Node& node) {
    const Value y = node.output();
    if (y.dim(1)->bounds.max <= 1 || !has_known_mask(node)) return std::nullopt;
    const bool is_first = !plan_.rows.defined();
    bool follows_first = false;
    for (const Value x : std::span(node.inputs).first(3)) {
      if (!loop::same(x.dim(0), y.dim(0)) || !loop::same(x.dim(2), y.dim(1))) return std::nullopt;
      if (of(x).layout && of(x).layout != layout_along(x, 2)) return std::nullopt;
      follows_first = follows_first || of(x).layout;
    }
    if (is_first) std::tie(plan_.rows, plan_.length) = std::pair(y.dim(0), y.dim(1));
    return is_first || follows_first ? std::optional(layout_along(y, 1)) : std::nullopt;
  }

  std::optional<TokenLayout> layout_by_token(const Node& node) {
    const auto first = std::ranges::find_if(node.inputs, [&](Value x) { return of(x).layout.has_value(); });
    if (first == node.inputs.end()) return std::nullopt;
    const std::optional<TokenLayout> result = result_layout(node, first - node.inputs.begin(), *of(*first).layout);
    const auto inputs = result ? input_layouts(node, *result) : std::nullopt;
    for (size_t i = 0; inputs && i < inputs->size(); ++i) {
      if (const auto& own = of(node.inputs[i]).layout; own && own != (*inputs)[i]) return std::nullopt;
    }
    return inputs ? result : std::nullopt;
  }

  // Backwards.

  void read_output(const std::string& name, Value output) {
    if (padding_ == Padding::Skip && of(output).layout) {
      plan_.zeroed_outputs.emplace(name, *of(output).layout);
      return read_padded(output);
    }
    read_all(output,
             fmt::format(R"(the output "{}" holds padded positions; padding="skip" returns zeros there)", name));
  }

  void read_padded(Value x) { of(x).is_read_padded = true; }
  void read_all(Value x, const std::string& reason) {
    read_padded(x);
    if (of(x).layout && !of(x).full_reader) of(x).full_reader = reason;
  }

  void read_packed(Value x, const TokenLayout& layout) {
    Facts& facts = of(x);
    const bool has_every_token = layout.has_positions() && (layout.batch || plan_.rows.is(1)) && layout.fits(x);
    if (has_every_token && !facts.packed_as) facts.packed_as = layout;
    if (facts.packed_as != layout) read_padded(x);
  }

  void pack(const Node& node, const TokenLayout& layout) {
    plan_.packed.emplace(&node, layout);
    if (is_any<FusedAttention>(node)) {
      plan_.attentions.push_back(&node);
      for (const Value x : std::span(node.inputs).first(3)) read_packed(x, layout_along(x, 2));
      for (const Value x : std::span(node.inputs).subspan(3)) read_padded(x);
      return;
    }
    const std::vector<TokenLayout> layouts = *input_layouts(node, layout);
    for (size_t i = 0; i < layouts.size(); ++i) read_packed(node.inputs[i], layouts[i]);
  }

  /// An attention never does. A product that is packed too would run twice, as all do where a mask follows each
  /// attention. That is slower than no packing, so it is allowed only if an output needs the plan for its zeros.
  bool may_run_padded(const Node& node, const Facts& result) const {
    const bool runs_twice = result.packed_as && is_any<MatMul>(node);
    return !is_any<FusedAttention>(node) && (!runs_twice || !plan_.zeroed_outputs.empty());
  }

  /// A node may be run both ways, if its padded result has a reader that needs all of it.
  void place_by_token(const Node& node, const Facts& result) {
    const bool is_unpacked = result.is_read_padded && !result.full_reader;
    if (is_unpacked) plan_.unpacked.insert(&node);
    if (is_unpacked || result.packed_as) pack(node, *result.layout);
    if (result.full_reader) read_inputs(node, masking(node, *result.layout), *result.full_reader);
  }

  bool place_before_attention(const Node& node, const Facts& result) {
    if (!result.packed_as || result.is_read_padded || node.op.form() != OpForm::Formula) return false;
    if (std::ranges::any_of(node.inputs, [&](Value x) { return of(x).layout.has_value(); })) return false;
    // Features are looked at as floats, before they are packed.
    if (is_any<Cast>(node) && result.is_from_numbers && !is_float(node.inputs[0].dtype())) return false;
    if (!input_layouts(node, *result.packed_as)) return false;
    pack(node, *result.packed_as);
    return true;
  }

  void place_padded(const Node& node) {
    const auto reads_tokens = [&](Value x) { return of(x).layout.has_value(); };
    if (node.regions.empty() && std::ranges::none_of(node.inputs, reads_tokens)) return read_inputs(node, {}, {});
    if (is_range(node) && padding_ == Padding::Skip) {
      plan_.ranges.insert(&node);
      return read_packed(node.inputs[0], *of(node.inputs[0]).layout);
    }
    const std::string reader =
        node.origin.empty() ? std::string(node.op.name()) : program_.info().describe(node.origin);
    const std::string reason =
        is_range(node) ? reader + R"( takes its range from padded positions too; padding="skip" leaves them out)"
                       : reader + " may read padded positions";
    read_inputs(node, partial_reader(node), reason);
    for (const Region& region : node.regions) read_captures(region, reason);
  }

  void read_inputs(const Node& node, const std::optional<PartialReader>& partial, const std::string& reason) {
    if (partial) plan_.readers.push_back(*partial);
    for (const Value x : node.inputs) partial ? read_padded(x) : read_all(x, reason);
  }

  void read_captures(const Region& region, const std::string& reason) {
    for (const Value x : region.results) read_all(x, reason);
    for (const auto& node : region.nodes) {
      read_inputs(*node, {}, reason);
      for (const Region& inner : node->regions) read_captures(inner, reason);
    }
  }

  static bool is_range(const Node& node) {
    const auto* op = node.op.as<Reduce>();
    return op != nullptr && (op->combine == Operation::Min || op->combine == Operation::Max) &&
           all_are(node.output().shape(), 1);
  }

  // The readers that need only some tokens.

  /// A product with a mask, or a choice by one.
  std::optional<PartialReader> masking(const Node& node, const TokenLayout& result) {
    const auto reader = [&](ReaderKind kind, size_t mask) -> std::optional<PartialReader> {
      const TokenLayout layout = (*input_layouts(node, result))[mask];
      if (!is_mask(node.inputs[mask]) || !layout.has_positions()) return std::nullopt;
      return PartialReader{kind, &node, layout, node.inputs[mask]};
    };
    const auto is_by_token = [&](size_t i) { return of(node.inputs[i]).layout.has_value(); };
    if (match_function(Operation::Mul, node.output())) return reader(ReaderKind::NonZero, is_by_token(0) ? 1 : 0);
    if (!match_function(Operation::Select, node.output()) || is_by_token(1) == is_by_token(2)) return std::nullopt;
    return reader(is_by_token(1) ? ReaderKind::NonZero : ReaderKind::Zero, 0);
  }

  std::optional<PartialReader> partial_reader(const Node& node) {
    if (uses_late_symbols(node)) return std::nullopt;
    if (is_any<FusedAttention>(node)) return reader_of_keys(node);
    if (const auto* op = node.op.as<MatMul>()) return weighted_sum(node, Subscripts::parse(op->equation));
    if (!is_any<Slice, Gather, GatherElements>(node) || !of(node.inputs[0]).layout) return std::nullopt;
    const Value x = node.inputs[0];
    const TokenLayout& layout = *of(x).layout;
    // One that takes most of the tokens would leave nothing to gain.
    if (2 * loop::estimate(product(node.output().shape())) > loop::estimate(product(x.shape()))) return std::nullopt;
    const bool is_slice = is_any<Slice>(node);
    if (is_slice ? !layout.position->is_whole_in(x) : !of(node.inputs[1]).is_early) return std::nullopt;
    return PartialReader{is_slice ? ReaderKind::Slice : ReaderKind::Gather, &node, layout};
  }

  std::optional<PartialReader> reader_of_keys(const Node& node) {
    const auto is_known = [&](Value x) { return !of(x).layout || of(x).layout == layout_along(x, 2); };
    if (of(node.inputs[0]).layout || !is_known(node.inputs[1]) || !is_known(node.inputs[2])) return std::nullopt;
    return has_known_mask(node) ? std::optional(PartialReader{ReaderKind::Attention, &node}) : std::nullopt;
  }

  /// A pooling that is written as a matmul along the positions.
  std::optional<PartialReader> weighted_sum(const Node& node, const Subscripts& letters) {
    const size_t mask = of(node.inputs[0]).layout ? 1 : 0;
    const std::optional<TokenLayout>& tokens = of(node.inputs[1 - mask]).layout;
    if (!tokens || !is_mask(node.inputs[mask]) || node.inputs.size() > 2) return std::nullopt;
    const std::string& own = mask == 0 ? letters.lhs : letters.rhs;
    const std::string& other = mask == 0 ? letters.rhs : letters.lhs;
    const auto in_mask = [&](const std::optional<SubAxis>& part) -> std::optional<SubAxis> {
      const size_t place = part ? own.find(other[part->axis]) : std::string::npos;
      return place != std::string::npos ? std::optional(part->on(static_cast<int64_t>(place))) : std::nullopt;
    };
    const TokenLayout layout{in_mask(tokens->batch), in_mask(tokens->position)};
    if (!layout.position || !layout.fits(node.inputs[mask])) return std::nullopt;
    return PartialReader{ReaderKind::NonZero, &node, layout, node.inputs[mask]};
  }

  /// False if one of them cannot be looked at in time.
  bool list_features() {
    const auto add = [&](Value x) {
      const Facts& facts = of(x);
      const bool is_packed = x.producer() != nullptr && plan_.packed.contains(x.producer());
      if (is_packed || !facts.packed_as || !facts.is_from_numbers || !is_float(x.dtype())) return true;
      plan_.features.emplace_back(x, *facts.packed_as);
      return facts.is_early;
    };
    const auto add_results = [&](const auto& node) { return std::ranges::all_of(node->outputs, add); };
    return std::ranges::all_of(program_.inputs(), add) && std::ranges::all_of(program_.body().nodes, add_results);
  }

  const Program& program_;
  const Padding padding_;
  std::vector<Facts> facts_;
  std::vector<Dim> late_symbols_;  ///< Those that nodes bind.
  PaddingPlan plan_;
};

}  // namespace

std::variant<PaddingPlan, std::string> plan_padding(const Program& program, Padding padding) {
  return PaddingPlanner(program, padding).plan();
}

}  // namespace ferrule::passes
