"""Compiling a recorded launch for a GPU that is not there, and what it would take of one."""

import re
import subprocess
import tempfile
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from skjet.nn.ops.gpu import launch

#: Bytes for one block, by compute capability. Code for 80 must fit 86 and 89 too, which have less.
SHARED_MEMORY = {70: 96 << 10, 75: 64 << 10, 80: 99 << 10, 90: 227 << 10}
_TYPES = {
    torch.float64: "*fp64",
    torch.float32: "*fp32",
    torch.bfloat16: "*bf16",
    torch.int64: "*i64",
    int: "i32",
    float: "fp32",
}
_OPTIONS = ("num_warps", "num_stages", "maxnreg")


class Variant(NamedTuple):
    """All that Triton compiles a kernel anew for."""

    kernel: str
    types: tuple
    constants: tuple

    @classmethod
    def of(cls, name, arguments, constants):
        kinds = (x.dtype if torch.is_tensor(x) else type(x) for x in arguments)
        return cls(
            name,
            tuple(None if k is type(None) else _TYPES[k] for k in kinds),
            (*constants.items(),),
        )


class Usage(NamedTuple):
    registers: int
    spilled: int  # bytes for each thread
    shared: int
    atomics: bool


def compile_for(variant, capability):
    kernel, constants = launch.kernel(variant.kernel), dict(variant.constants)
    options = {name: constants.pop(name) for name in _OPTIONS if name in constants}
    types = dict(zip(kernel.arg_names, variant.types, strict=False))
    constants |= {name: None for name, kind in types.items() if kind is None}
    signature = {name: types.get(name) or "constexpr" for name in kernel.arg_names}
    aligned = {
        (i,): [["tt.divisibility", 16]]
        for i, kind in enumerate(variant.types)
        if kind and "*" in kind
    }
    source = ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    used = {name: int(n) for name, n in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", report)}
    atomics = re.search(r"\b(atom|red)\.", compiled.asm["ptx"]) is not None
    return Usage(used["REG"], used["STACK"] + used["LOCAL"], compiled.metadata.shared, atomics)
