#include "graph/rewrite.h"
#include "passes/builtin.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using Names = std::vector<std::string>;

Program fetching(const Program& program, const Names& fetch) {
  return fetch == program.output_names() ? program : with_outputs(program, fetch);
}

}  // namespace

void register_passes(ffi::Registry& registry, const Evaluator& evaluator) {
  const auto add_for_target = [&](std::string_view name, std::function<Program(const Program&, const Target&)> pass) {
    registry.add(std::string(prefix).append(name),
                 [pass = std::move(pass)](const Program& program, const Names& fetch, const Target& target) {
                   return pass(fetching(program, fetch), target);
                 });
  };
  const auto add = [&](std::string_view name, std::function<Program(const Program&)> pass) {
    add_for_target(name, [pass = std::move(pass)](const Program& program, const Target&) { return pass(program); });
  };
  add("carry-float32", carry_float32);
  add("collapse-casts", collapse_casts);
  add("collapse-transposes", collapse_transposes);
  add("compute-half-in-float32", compute_half_in_float32);
  add("decompose", decompose);
  add("fold-affine", fold_affine);
  add("fold-constants", [evaluator](const Program& program) { return fold_constants(program, evaluator); });
  add("fold-padding", fold_padding);
  add("fold-shape-arithmetic", fold_shape_arithmetic);
  add("make-broadcasts-explicit", make_broadcasts_explicit);
  add("merge-common-subexpressions", merge_common_subexpressions);
  add_for_target("merge-projections", merge_projections);
  add("pack-quantized-weights", pack_quantized_weights);
  add("raise-softmax", raise_softmax);
  add("remove-dead-code", [](const Program& program) { return rewrite(program, {}); });
  add("remove-identities", remove_identities);
  add("simplify-algebra", simplify_algebra);
  add_for_target("use-integer-products", use_integer_products);
}

Names default_pipeline() {
  return {
      "fold-shape-arithmetic",  // First, as half the nodes of an exported model may be this.
      "raise-softmax",
      "use-integer-products",  // Before the next, which takes the quantised weights that are left.
      "pack-quantized-weights",
      "carry-float32",
      "compute-half-in-float32",  // While a softmax is still one node.
      "decompose",
      "remove-identities",
      "collapse-casts",
      "simplify-algebra",
      "collapse-transposes",  // Before folding, which would copy weights that a matmul can read as they lie.
      "fold-constants",
      "simplify-algebra",
      "fold-padding",
      "fold-affine",     // Its operands are now constants, with no transpose in between.
      "fold-constants",  // The new biases.
      "merge-common-subexpressions",
      "merge-projections",         // Once equal inputs are one value.
      "make-broadcasts-explicit",  // Last, as the passes above look for constant operands.
  };
}

Names plain_pipeline() { return {"carry-float32", "compute-half-in-float32", "decompose"}; }

}  // namespace ferrule::passes
