"""Forwards for those of torch's layers whose own cannot be traced, since they branch on shapes."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

from twinrl.errors import UsageError


def _batch_norm(m: Any, input: Any) -> Any:
    if m.running_mean is None:
        raise UsageError("without running statistics, an action would depend on its batch")
    training = m.training
    momentum = m.momentum if m.track_running_stats else 0.0
    if momentum is None:
        momentum = m.num_batches_tracked
    return functional.batch_norm(
        input, m.running_mean, m.running_var, m.weight, m.bias, training, momentum, m.eps
    )


def _attention(
    m: Any,
    query: Any,
    key: Any,
    value: Any,
    key_padding_mask: Any = None,
    need_weights: bool = True,
    attn_mask: Any = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Any, Any]:
    if m.bias_k is not None or m.add_zero_attn:
        raise UsageError("it has add_bias_kv or add_zero_attn")
    if is_causal and attn_mask is None:
        raise UsageError("is_causal needs an attn_mask")
    if m.in_proj_weight is None:
        weights = m.q_proj_weight, m.k_proj_weight, m.v_proj_weight
    else:
        first, second, third = m.in_proj_weight.chunk(3)
        weights = first, second, third
    biases = [None] * 3
    if m.in_proj_bias is not None:
        # The softmax cancels the keys' bias, whose gradient would be nothing but rounding.
        biases[0], _, biases[2] = m.in_proj_bias.chunk(3)
    heads_first = (0, 2, 1, 3) if m.batch_first else (1, 2, 0, 3)
    projected: list[Any] = [*map(functional.linear, (query, key, value), weights, biases)]
    q, k, v = (x.unflatten(2, (m.num_heads, m.head_dim)).permute(heads_first) for x in projected)
    masks = [] if key_padding_mask is None else [key_padding_mask[:, None, None]]
    if attn_mask is not None:
        masks.append(q.mask_by_head(attn_mask))
    shares = functional.dropout(q.attention_weights(k, masks), m.dropout, m.training)
    mixed = (shares @ v).permute((0, 2, 1, 3) if m.batch_first else (2, 0, 1, 3)).flatten(2)
    output = functional.linear(mixed, m.out_proj.weight, m.out_proj.bias)
    if not need_weights:
        return output, None
    return output, shares.mean(1) if average_attn_weights else shares


def _encoder_layer(
    m: Any, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = False
) -> Any:
    def attend(x: Any) -> Any:
        masks = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask}
        return m.dropout1(m.self_attn(x, x, x, need_weights=False, is_causal=is_causal, **masks)[0])

    def feed_forward(x: Any) -> Any:
        return m.dropout2(m.linear2(m.dropout(m.activation(m.linear1(x)))))

    for block, norm in ((attend, m.norm1), (feed_forward, m.norm2)):
        src = src + block(norm(src)) if m.norm_first else norm(src + block(src))
    return src


def _encoder(
    m: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Any:
    for layer in m.layers:
        src = layer(src, mask, src_key_padding_mask, bool(is_causal))
    return src if m.norm is None else m.norm(src)


_FORWARDS: dict[type[nn.Module], Callable[..., Any]] = {
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.MultiheadAttention: _attention,
    nn.TransformerEncoderLayer: _encoder_layer,
    nn.TransformerEncoder: _encoder,
}


def traceable_forward(module: nn.Module) -> Callable[..., Any] | None:
    """None unless it computes just what one of those layers does."""
    for kind, forward in _FORWARDS.items():
        steps = [name for name in ("forward", "_sa_block", "_ff_block") if hasattr(kind, name)]
        if all(getattr(type(module), name, None) is getattr(kind, name) for name in steps):
            return forward
    return None
