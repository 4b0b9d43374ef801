"""Launches and bytes of eager torch on a GPU, counted on tensors that have no data."""

import math
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from skjet.nn import Packing
from skjet.nn.ops.gpu import launch, trial

# Those of CUDA's autocast that these networks call.
_IN_HALF = {"linear", "conv1d", "conv2d", "matmul", "__matmul__", "bmm", "baddbmm", "einsum"}
_IN_HALF |= {"scaled_dot_product_attention"}
_IN_FULL = {
    "layer_norm",
    "softmax",
    "cross_entropy",
    "sum",
    "exp",
    "log",
    "rsqrt",
    "pow",
    "__pow__",
}
_FREE = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view"}
_ONLY_WRITE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_ONLY_WRITE |= {"fill_", "zero_"}


class LikeCuda(TorchFunctionMode):
    """Autocast, fused dropout and memory-efficient attention, as torch chooses them on CUDA."""

    def __init__(self, half, n_nonzero=None):
        super().__init__()
        self.half, self.n_nonzero = half, n_nonzero

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self.half and name in _IN_HALF | _IN_FULL:
            dtype = torch.bfloat16 if name in _IN_HALF else torch.float32
            args, kwargs = tree_map_only(
                torch.Tensor,
                lambda x: x.to(dtype) if x.dtype in launch.DTYPES else x,
                (args, kwargs),
            )
        if function is F.scaled_dot_product_attention:
            return _efficient_attention(*args, **kwargs)
        if function is F.dropout and kwargs["training"] and kwargs["p"]:
            return torch.native_dropout(args[0], kwargs["p"], True)[0]
        if name == "nonzero":
            return args[0].new_zeros(self.n_nonzero, args[0].ndim, dtype=torch.int64).unbind(1)
        return function(*args, **kwargs)


def _efficient_attention(q, k, v, attn_mask=None, dropout_p=0.0, **_):
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -math.inf).to(q.dtype)
        attn_mask = attn_mask.expand(*q.shape[:3], k.shape[2])
    attend = torch.ops.aten._scaled_dot_product_efficient_attention
    return attend(q, k, v, attn_mask, True, dropout_p)[0]


class Tally(TorchDispatchMode):
    """Each operation that is no view is a launch, and moves each of its tensors once."""

    def __init__(self):
        super().__init__()
        self.launches, self.kernels, self.padded_slots = [], [], 0

    @property
    def bytes(self):
        return sum(size for _, size in self.launches)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "skjet":
            with self:
                return op._op_dk(torch._C.DispatchKey.Meta, *args, **kwargs or {})
        result, name = op(*args, **kwargs or {}), op.overloadpacket.__name__
        if not op.is_view and name not in _FREE:
            self._add(name, result if name in _ONLY_WRITE else (args, kwargs, result))
        return result

    def launch(self, name, grid, *arguments, **constants):
        self.kernels.append((name, arguments, constants))
        self._add(name, arguments)

    def _add(self, name, values):
        tensors = [x for x in tree_leaves(values) if torch.is_tensor(x) and x.is_meta]
        if tensors:
            self.launches.append((name, sum(map(_size, tensors))))


def _size(x):
    stored = (n for n, stride in zip(x.shape, x.stride(), strict=True) if stride)
    return math.prod(stored) * x.element_size()


@contextmanager
def choosing_kernels(device, run, half=False, tensor_cores=True):
    """Operations choose as on a GPU whose kernels passed their trials, and ``run`` launches."""

    class Passed(dict):
        def __contains__(self, key):
            return True

        def __missing__(self, key):
            return True

    with ExitStack() as stack:
        for module, name, value in [
            (launch, "DEVICE_TYPES", (device,)),
            (launch, "run", run),
            (launch, "working_dtype", lambda x: torch.bfloat16 if half else x.dtype),
            (launch, "has_tensor_cores", lambda _: tensor_cores),
            (trial, "VERDICTS", Passed()),
        ]:
            stack.enter_context(mock.patch.object(module, name, value))
        yield


def count(step, half, n_nonzero=None, tensor_cores=True):
    tally, split = Tally(), Packing.split

    def noting_padding(packing, per_slot):
        tally.padded_slots = len(packing.rows) - packing.n_particles
        return split(packing, per_slot)

    with (
        choosing_kernels("meta", tally.launch, half, tensor_cores),
        mock.patch.object(Packing, "split", noting_padding),
        LikeCuda(half, n_nonzero),
        tally,
    ):
        step()
    return tally
