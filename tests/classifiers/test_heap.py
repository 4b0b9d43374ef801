"""glibc reads its settings when a process starts, so each case is a process."""

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from skjet._training import heap

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ["heap", *"abc", "mapped", *"defgh"]]


def observe():
    """Whether malloc maps a block of its own, and whether a free heap shrinks, for some sizes."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.mallinfo.restype = ctypes.c_void_p, MallocInfo
    seen = []
    for size in (24 << 20, 100 << 20):
        libc.malloc_trim(0)
        before = libc.mallinfo()
        block = ctypes.c_void_p(libc.malloc(size))
        held = libc.mallinfo()
        libc.free(block)
        seen.append((held.mapped > before.mapped, libc.mallinfo().heap < held.heap))
    return seen


def report():
    print(observe())
    with heap.reusing_memory(release=True):
        with heap.reusing_memory():  # as a prediction that ends during another thread's fit
            pass
        print(observe())
    print(observe())


@pytest.mark.parametrize(
    ("settings", "usual"),
    [
        ({"MALLOC_TRIM_THRESHOLD_": "65536"}, [(True, False)] * 2),
        (
            {"GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x3000000"},
            [(False, False), (False, True)],
        ),
    ],
)
def test_memory_is_kept_meanwhile_and_the_users_settings_return(settings, usual):
    command = [sys.executable, "-c", "from tests.classifiers.test_heap import report; report()"]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | settings}
    lines = subprocess.check_output(command, text=True, **options).splitlines()
    assert lines == [str(usual), str([(False, False)] * 2), str(usual)]
