"""Every function gives NumPy's values on tensors, and in ONNX Runtime."""

import itertools

import numpy as np
import pytest
import torch

from skjet._expressions import Expression
from skjet._expressions.functions import SIGNATURES
from skjet.export._tracing import trace

CALLS = [
    f"np.{name}({', '.join('ab'[: len(signature.parameters)])})"
    for name, signature in SIGNATURES.items()
    if len(signature.parameters) <= 2
]
TEXTS = [
    *CALLS,
    *(f"a {relation} b" for relation in ("<", "<=", "==", "!=", ">", ">=")),
    "np.clip(a, -0.1, b)",
    "np.clip(a, None, 0.1)",
    "np.where(a, b, 0.1)",
    "np.where(a > 0, b > 0, b < 1)",
    "np.nan_to_num(a)",
    "np.nan_to_num(a, nan=0.1, posinf=np.inf, neginf=-3)",
    "np.isin(n, [1, -3, 16777217])",
    "(a > 0) & ~(b > 0) | flag",
    "a + 1e-9",
    "a * 1.000001",
    "a ** 2",
    "0.1 ** a",
    "n * 3 - flag",
    "n % 2",
    "n // 2",
]
EXPRESSIONS = [Expression(text) for text in TEXTS]


def variables(dtype):
    special = [0, -0.0, 1, -1, 0.1, 0.5, -2.5, 3, 1e-10, -1e-5, 50, np.inf, -np.inf, np.nan]
    pairs = [*itertools.product(special, repeat=2), *np.random.default_rng(0).normal(0, 2, (99, 2))]
    a, b = np.array(pairs, dtype).T.copy()
    n = np.resize([0, 1, -3, 16777216, 16777217], len(a))
    return {"a": a, "b": b, "n": n, "flag": np.arange(len(a)) % 3 == 0}


class Formulas(torch.nn.Module):
    def forward(self, tensors):
        lookup = dict(zip(("a", "b", "n", "flag"), tensors, strict=True)).__getitem__
        return torch.stack([expression.evaluate(lookup).double() for expression in EXPRESSIONS], 1)


def check(results, given):
    tolerance = 1e-13 if given["a"].dtype == np.float64 else 3e-6
    for text, result in zip(TEXTS, results, strict=True):
        with np.errstate(all="ignore"):
            expected = eval(text, {"np": np}, given)
        # A runtime's sine and cosine are accurate on the scale of 1, not near their zeros.
        atol = tolerance if text in ("np.sin(a)", "np.cos(a)") else 1e-37
        rtol = tolerance * (100 if text == "np.tan(a)" else 1)
        np.testing.assert_allclose(np.asarray(result), expected, rtol, atol, err_msg=text)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arrays_and_tensors_give_numpys_values(dtype):
    given = variables(dtype)
    check([expression.evaluate(given.__getitem__) for expression in EXPRESSIONS], given)
    check(Formulas()([torch.from_numpy(x) for x in given.values()]).T, given)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_runtime_gives_numpys_values(dtype):
    runtime = pytest.importorskip("onnxruntime")
    given = variables(dtype)
    example = {name: x[:7] for name, x in given.items()}
    axes = {name: {0: "jets"} for name in given}
    model = trace(Formulas(), example, axes, ["values"], 15)
    check(runtime.InferenceSession(model.SerializeToString()).run(None, given)[0].T, given)
