import numpy as np
import onnxruntime
import pytest
import torch

from skjet.export._tracing import trace


class Guarded(torch.nn.Module):
    def forward(self, inputs):
        (x,) = inputs
        return torch.cat([x + 1e-9, 1e-8 + x, x - 1e-12, 1 - x * (1 - 2e-6), x / (1 + 2e-6) - 1], 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiny_constants_stay_in_the_graph(dtype):
    feeds = {"x": np.array([[0], [1]], dtype)}
    model = trace(Guarded(), feeds, {"x": {0: "jets"}}, ["y"], 18)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    expected = [[1e-9, 1e-8, -1e-12, 1, -1], [1, 1, 1, 2e-6, -2e-6]]
    np.testing.assert_allclose(found, expected, rtol=0.05)
