import collections
import dataclasses
import datetime
import enum
import functools
import logging
import operator
import os
import pickle
import re
import subprocess
import sys
import threading
import types
from pathlib import Path

import awkward as ak
import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.interpolate import CubicSpline
from sklearn.linear_model import Ridge

from skjet._utils.fingerprint import fingerprint


class Scale:
    def __init__(self, n):
        self.n = n

    def apply(self, x):
        return self.n * x


class Slotted:
    __slots__ = ("n",)

    def __init__(self, n):
        self.n = n


class Tagged(float):
    pass


def with_attributes(thing, **attributes):
    vars(thing).update(attributes)
    return thing


def nested(n):
    return functools.reduce(lambda inner, _: [inner], range(50), n)


def in_a_cycle(n):
    first = Scale(None)
    first.n = [Scale([first, n])]
    return first


def class_with(n):
    @dataclasses.dataclass
    class Schedule:
        unused: int = 0

        @functools.cached_property
        def factor(self):
            return n

    return Schedule


def reading_a_global(value, code=lambda: settings.n):  # noqa: F821
    return types.FunctionType(code.__code__, {"settings": value})


#: Each makes, from 1 and from 2, two things that behave differently.
KINDS = {
    "bound method": lambda n: Scale(n).apply,
    "slots": Slotted,
    "built-in method": lambda n: {"key": n}.get,
    "method wrapper": lambda n: float(n).__mul__,
    "named object": lambda n: with_attributes(Scale(n), __name__="scale"),
    "deep": nested,
    "cycle": in_a_cycle,
    "class": class_with,
    "instance of a class": lambda n: class_with(n)(),
    "class attribute": lambda n: type("Settings", (), {"n": n})(),
    "enum": lambda n: enum.Enum("Mode", {"ON": n}).ON,
    "function attribute": lambda n: with_attributes(lambda: 0, n=n),
    "keyword default": lambda n: lambda *, n=n: n,
    "global": lambda n: reading_a_global(Scale(n)),
    "user's module": lambda n: reading_a_global(with_attributes(types.ModuleType("own"), n=n)),
    "partial": lambda n: functools.partial(max, n),
    "cache": lambda n: functools.cache(lambda: n),
    "vectorize": lambda n: np.vectorize(lambda x: n),
    "numba": lambda n: numba.njit(lambda: n),
    "itemgetter": operator.itemgetter,
    "ufunc": lambda n: [np.sin, np.cos][n - 1],
    "torch function": lambda n: [torch.sin, torch.cos][n - 1],
    "series": lambda n: pd.Series([1.0], index=[f"row{n}"]),
    "frame": lambda n: pd.DataFrame({"a": [n], "b": pd.Categorical(["x"])}),
    "awkward": lambda n: ak.Array([[n], []]),
    "mask": lambda n: np.ma.array([1, 2], mask=[n == 1, False]),
    "object array": lambda n: np.array([Scale(n)]),
    "numpy scalar": np.float32,
    "dtype": lambda n: np.dtype(f"i{n}"),
    "bfloat16": lambda n: torch.tensor(n, dtype=torch.bfloat16),
    "torch dtype": lambda n: [torch.float32, torch.float64][n - 1],
    "torch module": lambda n: torch.nn.Dropout(1 / n),
    "estimator": Ridge,
    "spline": lambda n: CubicSpline([0, 1, 2], [0, n, 0]),
    "generator of numbers": np.random.default_rng,
    "random state": np.random.RandomState,
    "path": lambda n: Path(str(n)),
    "pattern": lambda n: re.compile(str(n)),
    "date": lambda n: datetime.date(2000, 1, n),
    "range": range,
    "slice": slice,
    "complex": complex,
    "bytearray": bytearray,
    "deque": lambda n: collections.deque([n]),
    "default of a dict": lambda n: collections.defaultdict(lambda: n),
    "set": lambda n: {"a", "b", "c", Scale(n)},
    "subclass of a number": lambda n: with_attributes(Tagged(1), n=n),
    "beside a lock and a log": lambda n: [n, threading.Lock(), logging.getLogger("x")],
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_things_share_a_digest_only_if_they_are_alike(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


def digests():
    return [fingerprint(make(1)) for make in KINDS.values()]


def test_digests_are_the_same_in_another_process():
    code = "from tests.utils.test_fingerprint import digests; print(*digests())"
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PYTHONHASHSEED": "7"}}
    found = subprocess.check_output([sys.executable, "-c", code], text=True, **options).split()
    assert dict(zip(KINDS, found, strict=True)) == dict(zip(KINDS, digests(), strict=True))


@pytest.mark.parametrize("kind", ["bound method", "class attribute", "global", "cycle", "slots"])
def test_digests_survive_the_trip_to_a_worker(kind):
    thing = KINDS[kind](1)
    assert fingerprint(pickle.loads(cloudpickle.dumps(thing))) == fingerprint(thing)


@pytest.mark.parametrize("kind", ["vectorize", "numba", "cache"])
def test_what_a_decorator_has_cached_does_not_count(kind):
    function = KINDS[kind](1)
    before = fingerprint(function)
    function(*[0.5][: kind == "vectorize"])
    assert fingerprint(function) == before


@pytest.mark.parametrize(
    "make", [lambda n: (x for x in [n]), lambda n: np.frompyfunc(lambda x: n, 1, 1)]
)
def test_hidden_state_is_refused_or_equals_only_itself(make):
    hidden = make(1)
    with pytest.raises(ValueError, match=r"whose state is hidden.*__getstate__"):
        fingerprint(Scale(hidden).apply)
    digests = [fingerprint(x, strict=False) for x in (hidden, hidden, make(2))]
    assert digests[0] == digests[1] != digests[2]


def test_endless_nesting_is_refused():
    with pytest.raises(ValueError, match="too deeply"):
        fingerprint(functools.reduce(lambda inner, _: [inner], range(5000), 0))
