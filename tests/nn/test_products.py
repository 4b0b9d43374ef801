"""skjet's own matrix products, at the edges of their tiles and blocks."""

from itertools import product

import pytest
import torch

from skjet._training.optimizers import _orthogonalize
from skjet.nn.ops.cpu import native, products

pytestmark = pytest.mark.usefixtures("threads")


def laid_out(rows, columns, layout):
    if layout == "transposed":
        return torch.randn(columns, rows).T
    wide = torch.randn(rows, 2 * columns)
    return wide[:, :columns] if layout == "slice" else wide[:, ::2]


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (7, 21, 5), (200, 530, 259), (97, 33, 128), (13, 70, 3001), (3, 4, 0)]
)
def test_products_equal_torchs_in_float64(shape, half):
    rows, columns, depth = shape
    rounds = half and native.HAS_BFLOAT16 and depth > 1
    for left, right in product(["transposed", "slice", "strided"], repeat=2):
        a, b = laid_out(rows, depth, left), laid_out(depth, columns, right)
        bias = torch.randn(columns)
        exact = torch.mm(*((x.bfloat16() if rounds else x).double() for x in (a, b)))
        found = (
            products.multiply(a, b, half=half),
            products.multiply(a, b, bias, relu=True, half=half),
        )
        for x, expected in zip(found, (exact, (exact + bias).relu()), strict=True):
            torch.testing.assert_close(x.double(), expected, atol=1e-3, rtol=0)


def test_a_product_keeps_nan_and_refuses_what_does_not_fit():
    a = torch.full((2, 3), torch.nan)
    assert products.multiply(a, a.T, relu=True, half=True).isnan().all()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        products.multiply(a, a)
    with pytest.raises(RuntimeError, match="float32"):
        products.multiply(a, a.T.double())


@pytest.mark.parametrize("shape", [(3, 100, 17), (3, 40, 150), (2, 33, 35), (1, 35, 33)])
@pytest.mark.parametrize("rank", [0, 1, 200])
def test_muons_kernel_equals_its_steps_in_float64(shape, rank):
    x = torch.randn(*shape[:2], rank) @ torch.randn(rank, shape[2])
    expected = _orthogonalize(x.double())
    assert (_orthogonalize(x) - expected).norm() <= 2e-3 * expected.norm()
