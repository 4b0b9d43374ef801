"""Torch operators whose stock ONNX form ONNX Runtime cannot run, or runs slowly."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18 as op

from skjet.export._padded import SORTED_ROWS
from skjet.nn.ops.reference.attention import MASKED


def _like(value: float, x: Any) -> Any:
    return op.Constant(value=ir.tensor(np.array(value, x.dtype.numpy())))


def cosine(x: Any) -> Any:
    """Older runtimes have no Cos in float64."""
    return op.Sin(op.Add(x, _like(math.pi / 2, x))) if x.dtype == ir.DataType.DOUBLE else op.Cos(x)


def baddbmm(offset: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    """Older runtimes fuse a transpose or a scalar into the product, and lack that in float64."""
    scaled = op.Mul(b, op.Expand(_like(alpha, b), op.Shape(b)))
    return op.Add(op.MatMul(a, scaled), op.Mul(offset, _like(beta, offset)))


def atan2(y: Any, x: Any) -> Any:
    """There is no Atan in float64, so a Newton step refines that of float32."""
    zero = _like(0, y)
    x = op.Where(op.Equal(x, zero), _like(1e-30, y), x)
    half_turn = op.Where(op.Less(y, zero), _like(-math.pi, y), _like(math.pi, y))
    angle = op.Cast(op.Atan(op.Cast(op.Div(y, x), to=ir.DataType.FLOAT)), to=y.dtype)
    angle = op.Add(angle, op.Where(op.Less(x, zero), half_turn, zero))
    sin, cos = op.Sin(angle), op.Sin(op.Add(angle, _like(math.pi / 2, y)))
    across = op.Sub(op.Mul(y, cos), op.Mul(x, sin))
    return op.Add(angle, op.Div(across, op.Add(op.Mul(x, cos), op.Mul(y, sin))))


def gelu(x: Any, approximate: str = "none") -> Any:
    """In the order of products that the runtime fuses into one kernel."""
    if approximate == "tanh":
        cubic = op.Mul(x, op.Add(op.Mul(op.Mul(x, x), _like(0.044715, x)), _like(1, x)))
        gate = op.Tanh(op.Mul(cubic, _like(math.sqrt(2 / math.pi), x)))
    else:
        gate = op.Erf(op.Div(x, _like(math.sqrt(2), x)))
    return op.Mul(op.Mul(x, op.Add(gate, _like(1, x))), _like(0.5, x))


def attention(query: Any, key: Any, value: Any, attn_mask: Any, dropout_p: float = 0.0) -> Any:
    """Without the stock guards, which are for rows that may attend to nothing."""
    logits = op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2]))
    logits = op.Mul(logits, _like(query.shape[-1] ** -0.5, query))
    if attn_mask.dtype == ir.DataType.BOOL:
        attn_mask = op.Where(attn_mask, _like(0, query), _like(MASKED, query))
    return op.MatMul(op.Softmax(op.Add(logits, attn_mask), axis=-1), value)


def index_select(x: Any, dim: int, index: Any) -> Any:
    """Without reshaping an index that has one axis already."""
    return op.Gather(x, index if len(index.shape) else op.Reshape(index, [-1]), axis=dim)


def sorted_rows(table: Any) -> Any:
    """Unique is the one operator that sorts by several keys."""
    return op.Unique(table, axis=0, sorted=1)[1]


TRANSLATIONS: dict[Any, Any] = {
    SORTED_ROWS: sorted_rows,
    torch.ops.aten.atan2.default: atan2,
    torch.ops.aten.baddbmm.default: baddbmm,
    torch.ops.aten.cos.default: cosine,
    torch.ops.aten.gelu.default: gelu,
    torch.ops.aten.index_select.default: index_select,
    torch.ops.aten.scaled_dot_product_attention.default: attention,
}
