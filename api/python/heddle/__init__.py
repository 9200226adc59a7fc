"""Heddle: kernels for NVIDIA GPUs from index notation.

    linear = heddle.Kernel.from_file("linear.hd")
    linear.tune(x, w, b, budget=10)
    y = linear(x, w, b)

Tensors are anything that speaks DLPack. Those in host memory run on the emulator.
"""

from ._arguments import Parameter, View, view
from ._call import sparsify
from ._kernel import Gradient, Kernel, Plan, Statistics, TuneResult
from ._library import Error, has_gpu
from ._library import version as __version__

__all__ = [
    "Error",
    "Gradient",
    "Kernel",
    "Parameter",
    "Plan",
    "Statistics",
    "TuneResult",
    "View",
    "__version__",
    "has_gpu",
    "sparsify",
    "view",
]
