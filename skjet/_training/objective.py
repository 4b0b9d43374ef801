"""The loss of all of a network's tasks together."""

from collections.abc import Collection, Mapping

from torch import Tensor, nn

from skjet._training.data import Batch
from skjet.tasks import JetTask, Task


class Objective(nn.Module):
    """``with_heads`` names the tasks whose outputs follow the main one, in that order."""

    def __init__(
        self, main: JetTask, tasks: Mapping[str, Task], with_heads: Collection[str]
    ) -> None:
        super().__init__()
        self.main, self.tasks, self.with_heads = main, dict(tasks), list(with_heads)
        self.compares_jets = any(task.compares_jets for task in tasks.values())

    def forward(self, outputs: Tensor | tuple[Tensor, ...], y: Tensor, batch: Batch) -> Tensor:
        main, *others = outputs if isinstance(outputs, tuple) else (outputs,)
        loss = self.main.loss(main, y, batch.weight, batch.inputs)
        if not self.tasks:
            return loss
        loss = loss * (1 - sum(task.share_of_main_loss for task in self.tasks.values()))
        own = dict(zip(self.with_heads, others, strict=True))
        for name, task in self.tasks.items():
            term = task.loss(own.get(name, main), batch.aside[name], batch.weight, batch.inputs)
            loss = loss + task.weight * term
        return loss
