#include "precision/tf32.h"

#include "graph/rewrite.h"
#include "ops/nn/fused_attention.h"
#include "ops/products.h"
#include "precision/layers.h"

namespace ferrule::precision {

Program allow_tf32(const Program& program, std::span<const std::string> kept) {
  return translate(program, [&](GraphBuilder& graph, const Node& node, Values inputs) -> Values {
    if (is_kept(node.origin, kept, program.info())) return {};
    if (ops::is_product(node) && node.output().dtype() == DType::F32) {
      return ops::add_product_like(graph, node, std::move(inputs), ops::tf32_name);
    }
    const auto* attention = node.op.as<ops::FusedAttention>();
    if (attention == nullptr) return {};
    ops::FusedAttention settings = *attention;
    settings.allows_tf32 = true;
    return {ops::fused_attention(settings, std::move(inputs))};
  });
}

}  // namespace ferrule::precision
