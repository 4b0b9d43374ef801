"""A CUDA graph's behaviour on the CPU, so that the recorded step can be rehearsed there."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


class Tape(TorchDispatchMode):
    """A replay runs no Python of the step: the same operations, on the same memory and numbers."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if waits_for_the_device(op, args, kwargs):
            raise RuntimeError(f"{op} is not permitted when a stream is capturing")
        result = op(*args, **kwargs)
        if not (op.is_view or torch.Tag.inplace_view in op.tags or op.namespace == "profiler"):
            memory = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, result))
            self.operations.append((op, *memory))
        return result

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, results in self.operations:
            for new, kept in zip(*map(tree_leaves, (op(*args, **kwargs), results)), strict=True):
                if torch.is_tensor(kept) and new.data_ptr() != kept.data_ptr():
                    kept.copy_(new)


def waits_for_the_device(op, args, kwargs):
    if op is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
    return bool(reads) and kwargs.get("output_size") is None


class Tapes:
    """In the place of ``CudaGraphs``."""

    def __init__(self, device):
        pass

    def warm_up(self, function):
        function()

    def record(self, function):
        with Tape() as tape:
            result = function()
        return tape.replay, result
