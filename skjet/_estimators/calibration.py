"""Show the trained network's outputs on the validation jets to its tasks."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from skjet._training.data import Examples, widened
from skjet._training.net import TaggerNet
from skjet.tasks import JetTask, Task


def calibrate(
    net: TaggerNet, main: JetTask, with_heads: Mapping[str, Task], valid: Examples
) -> None:
    def outputs(head: int) -> Tensor:
        module = net.module_
        function = (lambda batch: module(batch)[head]) if head else module.main_output
        return torch.from_numpy(net._evaluate(function, valid)).double()

    weight = valid.weights(valid.rows).astype(float)
    main.calibrate(partial(outputs, 0), widened(valid.y[valid.rows]), weight)
    for head, (name, task) in enumerate(with_heads.items(), 1):
        if isinstance(task, JetTask):
            task.calibrate(partial(outputs, head), widened(valid.targets[name][valid.rows]), weight)
