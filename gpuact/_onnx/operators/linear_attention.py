"""LinearAttention and CausalConvWithState, in both ONNX's and ONNX Runtime's versions."""

from gpuact._core.dtypes import FLOAT32
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, plain_form, runtime_operator
from gpuact._ops.conv_nd import convolve_nd, with_bias
from gpuact._ops.linear_attention import LinearAttention, Operands, linear_attention
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pointwise import apply, cast
from gpuact._ops.window import Window


def _in_heads(name: str, x: Value, heads: int) -> Value:
    size, rest = divmod(x.shape[2], max(heads, 1))
    require(
        min(heads, size) > 0 and not rest,
        f"{name} has shape {x.shape}, and its last axis does not hold {heads} heads of equal size.",
    )
    return reshape(x, (*x.shape[:2], heads, size))


def _heads(site: Site, query: Value, key: Value, value: Value) -> tuple[Value, Value, Value]:
    query = _in_heads("query", query, site.get("q_num_heads"))
    key = _in_heads("key", key, key.shape[2] // query.shape[3])
    value = _in_heads("value", value, site.get("v_num_heads") or site.get("kv_num_heads"))
    queries, keys, values = (x.shape[2] for x in (query, key, value))
    require(
        key.shape[3] == query.shape[3]
        and values % keys == max(queries, values) % min(queries, values) == 0,
        f"the heads of query {query.shape}, key {key.shape} and value {value.shape} cannot be "
        "paired. Query and key heads must have the same size. The number of value heads must be "
        "a multiple of the key heads, and a multiple or a divisor of the query heads.",
    )
    return query, key, value


@operator("LinearAttention")
@runtime_operator(
    "com.microsoft.LinearAttention",
    "query:T key:T value:T past_state:F? decay:T? beta:T?",
    2,
    q_num_heads=int,
    kv_num_heads=int,
    update_rule="gated_delta",
    scale=0.0,
    chunk_size=64,
    state_window=0,
)
def linear_attention_(
    site: Site,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
) -> list[Value]:
    rule = site.choice("update_rule", "gated_delta", "linear", "gated", "delta")
    for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        require(
            bool(given) == (word in rule),
            f"update_rule is {rule!r}, but the input {name} must be given for the {word} rules, "
            "and only for those.",
        )
    for x in filter(None, (query, key, value, decay, beta)):
        require(
            x.ndim == 3 and x.shape[:2] == query.shape[:2],
            f"an input has shape {x.shape}, but must be (batch, tokens, features), with the same "
            f"batch and tokens as the query, {query.shape}.",
        )
    query, key, value = _heads(site, query, key, value)
    (batch, tokens, heads, size), key_size = value.shape, key.shape[3]
    retention = rate = full((), 1, FLOAT32)
    if decay:
        retention = apply("exp", cast(_in_heads("decay", decay, heads), FLOAT32))
        require(
            retention.shape[3] in (1, key_size),
            f"decay has shape {decay.shape}, but must hold either 1 or {key_size} numbers for "
            f"each of the {heads} heads.",
        )
    if beta:
        require(
            beta.shape[2] in (1, heads),
            f"beta has shape {beta.shape}, but its last axis must be 1 or the number of heads, "
            f"{heads}.",
        )
        rate = beta
    shape = (batch, heads, key_size, size)
    state = past or full(shape, 0, query.dtype)
    require(state.shape == shape, f"past_state has shape {state.shape}, and must have {shape}.")
    gates = retention.expand((batch, tokens, heads, key_size)), rate.expand((batch, tokens, heads))
    op = LinearAttention(site.get("scale") or key_size**-0.5, bool(beta), site.wants(2))
    y, states = linear_attention(op, Operands(query, key, value, *gates, state))
    last = cast(states.select(0, states.shape[0] - 1), state.dtype) if tokens else state
    y = cast(reshape(y, (batch, tokens, y.shape[2] * size)), query.dtype)
    return [y, last, cast(states, state.dtype).permute((1, 0, 2, 3, 4))]


@operator("CausalConvWithState")
@runtime_operator(
    "com.microsoft.CausalConvWithState",
    "input:T weight:T bias:T? past_state:T?",
    2,
    activation="none",
    dilation=1,
    ndim=1,
    channels_last=0,
    state_window=0,
)
def causal_conv_with_state(
    site: Site, x: Value, weight: Value, bias: Value | None = None, past: Value | None = None
) -> list[Value]:
    require(
        x.ndim == weight.ndim == 3 and weight.shape[:2] == (x.shape[1], 1),
        f"its input and weight have shapes {x.shape} and {weight.shape}, but must be (batch, "
        "channels, length) and (channels, 1, kernel size).",
    )
    window = Window(weight.shape[2], dilation=site.get("dilation", 1))
    require(
        min(window.taps, window.dilation) > 0,
        f"its kernel size, {window.taps}, and its dilation, {window.dilation}, must be positive.",
    )
    shape = (*x.shape[:2], window.span - 1)
    history = past or full(shape, 0, x.dtype)
    require(history.shape == shape, f"past_state has shape {history.shape}, and must have {shape}.")
    if x.size == 0:
        return [x, history]
    whole = concatenate([history, x], 2)
    y = with_bias(convolve_nd(whole, weight, [window], x.shape[1]), bias, FLOAT32)
    y = y if site.choice("activation", "none", "silu", "swish") == "none" else apply("silu", y)
    return [cast(y, x.dtype), whole.narrow(2, x.shape[2], window.span - 1)]


plain_form("com.microsoft.LinearAttention", ("state_window",))
plain_form("com.microsoft.CausalConvWithState", ("ndim", "channels_last", "state_window"))
