"""Rotary position embedding, in both ONNX's and ONNX Runtime's versions.

In shapes, B is the batch size, S the sequence length and D the head size.
"""

from gpuact._core.dtypes import INT64
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, plain_form, runtime_operator, scalar
from gpuact._ops.movement import take
from gpuact._ops.node import Value, arange, reshape
from gpuact._ops.pointwise import add, cast
from gpuact._ops.rotary import rotate


def split_heads(x: Value, heads: int) -> Value:
    """Rearranges (B, S, heads · D) into (B, heads, S, D)."""
    require(
        x.ndim == 3 and heads > 0 and x.shape[2] % heads == 0,
        f"an input of shape {x.shape} cannot be split into {heads} heads. It must be (batch, "
        "sequence, heads * head size).",
    )
    return reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)).permute((0, 2, 1, 3))


def join_heads(x: Value) -> Value:
    items, heads, positions, size = x.shape
    return reshape(x.permute((0, 2, 1, 3)), (items, positions, heads * size))


def angles_at(site: Site, positions: Value, cos: Value, sin: Value) -> tuple[Value, Value]:
    """Looks up `positions`, of shape (B, S), in the tables of cosines and sines."""
    require(
        cos.ndim == 2 and positions.ndim == 2,
        f"its cos_cache and position_ids must be 2-D, but have shapes {cos.shape} and "
        f"{positions.shape}.",
    )
    site.check_positions(positions, cos.shape[0], "positions")
    return take(cos, positions, 0), take(sin, positions, 0)


def rotate_heads(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Rotates `x`, of shape (B, heads, S, D), by cosines and sines of shape (B, S, pairs)."""
    require(
        cos.ndim == 3,
        f"its cos_cache has shape {cos.shape}, but must be (batch, sequence, rotary dimension / "
        "2).",
    )
    cos, sin = (reshape(table, (table.shape[0], 1, *table.shape[1:])) for table in (cos, sin))
    return cast(rotate(x, cos, sin, interleaved), x.dtype)


def _embed(site: Site, x: Value, heads: int, cos: Value, sin: Value) -> Value:
    split = x if x.ndim == 4 else split_heads(x, heads)
    pairs = (site.get("rotary_embedding_dim", 0) or split.shape[3]) // 2
    require(
        pairs <= cos.shape[-1],
        f"it rotates {pairs} pairs of elements in each head, but cos_cache has only "
        f"{cos.shape[-1]} columns.",
    )
    cos, sin = (table.narrow(table.ndim - 1, 0, pairs) for table in (cos, sin))
    turned = rotate_heads(split, cos, sin, bool(site.get("interleaved")))
    return turned if x.ndim == 4 else join_heads(turned)


@operator("RotaryEmbedding")
def rotary_embedding(
    site: Site, x: Value, cos: Value, sin: Value, positions: Value | None = None
) -> Value:
    angles = angles_at(site, positions, cos, sin) if positions else (cos, sin)
    return _embed(site, x, site.get("num_heads", 0), *angles)


@runtime_operator(
    "com.microsoft.RotaryEmbedding",
    "input:T position_ids:I cos_cache:T sin_cache:T",
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    # ONNX Runtime accepts this attribute and ignores it, and so does gpuact.
    scale=1.0,
)
def runtime_rotary_embedding(
    site: Site, x: Value, positions: Value, cos: Value, sin: Value
) -> Value:
    if positions.ndim < 2:
        # A single number is the position of the first token, and the others count up from it.
        count = x.shape[-2]
        positions = add(reshape(arange(count), (1, count)), cast(scalar(positions), INT64))
    heads = site.get("num_heads") or x.shape[-1] // (2 * cos.shape[-1])
    return _embed(site, x, heads, *angles_at(site, positions, cos, sin))


plain_form("com.microsoft.RotaryEmbedding", attributes=("is_packed_batching",))
