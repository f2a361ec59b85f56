#include "ops/nn/conv.h"

#include "graph/define_op.h"
#include "ops/nn/common.h"

namespace ferrule::ops {

Value Conv::decompose(Value x, Value weights, Value bias) const {
  over(spatial_shape(x), spatial_shape(weights));
  return channels_first(convolve({strides, dilations, before, after, groups}, channels_last(x), weights, bias));
}

Value conv(Conv settings, Value x, Value weights, Value bias) {
  return add_node(std::move(settings), present({x, weights, bias}));
}

Value conv_transpose(ConvTranspose settings, Value x, Value weights, Value bias) {
  return add_node(std::move(settings), present({x, weights, bias}));
}

void add_conv_ops(OpTable& table) { add_ops<Conv, ConvTranspose>(table); }

}  // namespace ferrule::ops
