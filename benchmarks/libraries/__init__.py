"""The peers of the kernel benchmark, a module each.

A module has a function for each kind of job, which gives the library's ways to do it. Inputs are made into the
library's own tensors beforehand, on the very memory that opwire reads, and it counts with its fastest way.
"""

import os
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

Ways: TypeAlias = dict[str, Callable[[], Any]]

MODULES = {"PyTorch": "on_torch", "JAX": "on_jax", "TensorFlow": "on_tensorflow"}
POOLERS = {"PyTorch": "on_torch", "FBGEMM": "on_fbgemm"}


def load(threads: int, modules: Mapping[str, str] = MODULES) -> dict[str, ModuleType]:
    """The peers that are installed, each held to `threads` threads. Says which are missing."""
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting: it takes a thread for each CPU that it may run on
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    peers = {}
    for name, module in modules.items():
        try:
            peers[name] = import_module(f"{__name__}.{module}")
        except ImportError as error:
            print(f"{name} is MISSING from every table below: {error}")
        else:
            print(f"{name} {peers[name].prepare(threads)}")
    return peers
