"""The kernels that `torch.nn`'s transformer layers call at inference, for which PyTorch has no decompositions."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# The values of `mask_type`. Any other mask broadcasts against the scores as it is.
_KEY_PADDING_MASK = 1


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if query.is_nested:
        return NotImplemented
    q, k, v = (
        F.linear(x, weight, bias).unflatten(-1, (heads, embed_dim // heads)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    scores = torch.matmul(q, k.transpose(-2, -1)) * (embed_dim // heads) ** -0.5
    if mask is not None:
        is_hidden = mask.to(torch.bool)
        is_padding = mask_type == _KEY_PADDING_MASK and mask.dim() == 2
        scores = scores.masked_fill(is_hidden[:, None, None, :] if is_padding else is_hidden, -torch.inf)
    weights = scores.softmax(-1)
    output = F.linear(torch.matmul(weights, v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return output, query.new_empty(0)
    return output, weights.mean(1) if average_attn_weights else weights


def encoder_layer(
    x: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Any:
    if x.is_nested:
        return NotImplemented

    def attend(y: Tensor) -> Tensor:
        projections = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(y, y, y, embed_dim, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        return F.linear(
            (F.gelu if use_gelu else F.relu)(F.linear(y, ffn_weight_1, ffn_bias_1)), ffn_weight_2, ffn_bias_2
        )

    for block, weight, bias in (attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2):
        if norm_first:
            x = x + block(F.layer_norm(x, (embed_dim,), weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), (embed_dim,), weight, bias, eps)
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,
}
