#include "ops/ops.h"

#include "graph/op_table.h"
#include "os/fork.h"

namespace ferrule::ops {

// One for each family, defined at the end of its file.
void add_source_ops(OpTable& table);
void add_elementwise_ops(OpTable& table);
void add_broadcast_ops(OpTable& table);
void add_index_map_ops(OpTable& table);
void add_indexing_ops(OpTable& table);
void add_non_zero_op(OpTable& table);
void add_reduction_ops(OpTable& table);
void add_matmul_ops(OpTable& table);
void add_packed_matmul_ops(OpTable& table);
void add_window_ops(OpTable& table);
void add_tree_ops(OpTable& table);
void add_require_ops(OpTable& table);
void add_quantization_ops(OpTable& table);
void add_control_flow_ops(OpTable& table);
void add_library_ops(OpTable& table);
void add_script_ops(OpTable& table);
void add_random_ops(OpTable& table);
void add_conv_ops(OpTable& table);
void add_pool_ops(OpTable& table);
void add_norm_ops(OpTable& table);
void add_softmax_ops(OpTable& table);
void add_activation_ops(OpTable& table);
void add_resize_ops(OpTable& table);
void add_grid_sample_ops(OpTable& table);
void add_sample_planes_op(OpTable& table);
void add_align_regions_op(OpTable& table);
void add_attention_ops(OpTable& table);
void add_fused_attention_op(OpTable& table);
void add_packed_attention_ops(OpTable& table);
void add_state_ops(OpTable& table);
void add_recurrent_op(OpTable& table);
void add_fused_recurrent_op(OpTable& table);

const OpTable& builtin_ops() {
  const ForkDelay delay;
  static const OpTable builtins = [] {
    OpTable table;
    add_source_ops(table);
    add_elementwise_ops(table);
    add_broadcast_ops(table);
    add_index_map_ops(table);
    add_indexing_ops(table);
    add_non_zero_op(table);
    add_reduction_ops(table);
    add_matmul_ops(table);
    add_packed_matmul_ops(table);
    add_window_ops(table);
    add_tree_ops(table);
    add_require_ops(table);
    add_quantization_ops(table);
    add_control_flow_ops(table);
    add_library_ops(table);
    add_script_ops(table);
    add_random_ops(table);
    add_conv_ops(table);
    add_pool_ops(table);
    add_norm_ops(table);
    add_softmax_ops(table);
    add_activation_ops(table);
    add_resize_ops(table);
    add_grid_sample_ops(table);
    add_sample_planes_op(table);
    add_align_regions_op(table);
    add_attention_ops(table);
    add_fused_attention_op(table);
    add_packed_attention_ops(table);
    add_state_ops(table);
    add_recurrent_op(table);
    add_fused_recurrent_op(table);
    return table;
  }();
  return builtins;
}

}  // namespace ferrule::ops
