"""What a translated graph calls: one kernel, with its outputs allocated as PyTorch expects them."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from .._kernel import Kernel
from ._program import Program, Tensor
from ._sizes import Size, product, text_of
from ._values import Meta

#: More bytes than any tensor has.
_FAR = 1 << 40


@dataclass(frozen=True)
class Settings:
    #: A folder for the kernels' source.
    dump: str | os.PathLike[str] | None = None
    #: Whether an operator may run in eager.
    fallback: bool = True
    #: Seconds of tuning for each graph.
    budget: float = 0


@dataclass(frozen=True)
class Buffer:
    tensor: Tensor
    meta: Meta
    #: None for an input that is overwritten.
    dtype: Any

    def layouts(self) -> str:
        """Python for PyTorch's shape and strides, and then the kernel's."""
        dimensions = self.tensor.dimensions
        strides = [
            self.meta.strides[d] * product(dimensions[d][place + 1 :])
            for d in self.tensor.order
            for place in range(len(dimensions[d]))
        ]
        lists: list[Sequence[Size]] = [self.meta.shape, self.meta.strides, self.tensor.sizes(), strides]
        return "[" + "".join("[" + ", ".join(map(text_of, each)) + "], " for each in lists) + "]"


class Launch:
    """Takes the sizes, the inputs and the tensors to overwrite, and returns the other outputs."""

    def __init__(
        self, source: str, program: Program, sizes: Sequence[str], outputs: Sequence[Buffer], budget: float
    ) -> None:
        self.kernel = Kernel.from_source(source, deterministic=torch.are_deterministic_algorithms_enabled())
        self.__name__ = self.kernel.name  # For the graph that calls this.
        self.device, self.sizes, self.outputs = program.device, sizes, outputs
        self.has_check, self.budget = bool(program.checks), budget * (self.device.type == "cuda")
        self.are_seeds = [node is None for node in program.inputs.values()]
        self.are_scalars = [not each.is_input for each in program.inputs]
        shapes = ", ".join(f"({''.join(f'{text_of(size)}, ' for size in each.sizes())})" for each in program.inputs)
        self.layouts = compile(f"[{shapes}], [{', '.join(each.layouts() for each in outputs)}]", "<heddle>", "eval")

    def __call__(self, *arguments: Any) -> list[Any]:
        # A row apart, so that all are aligned alike.
        count = sum(self.are_seeds)
        seeds = torch.randint(2**62, (count, 32), device=self.device)[:, 0] if count else ()
        tensors, sizes, results = self._arrange(arguments, seeds, torch.empty_strided)
        with torch.no_grad(), self._on_device():
            if self.budget:
                self._tune(tensors, sizes)
            self.kernel(*tensors, **sizes)
        if self.has_check:
            torch._assert_async(tensors[-1], "index out of range")
        return results

    def prepare(self, fakes: Sequence[Any]) -> None:
        """Compiles for a call on tensors like these. Only their addresses matter, so they get no memory."""
        addresses = itertools.count(_FAR, _FAR)

        def stand_in(shape: Any, strides: Any, dtype: Any, device: Any, offset: int = 0) -> Any:
            storage = torch._C._construct_storage_from_data_pointer(next(addresses), device, _FAR)
            return torch.empty(0, dtype=dtype, device=device).set_(storage, offset, shape, strides)

        like = {
            id(each): stand_in(each.shape, each.stride(), each.dtype, self.device, each.storage_offset())
            for each in fakes
            if torch.is_tensor(each) and each.device == self.device
        }
        seeds = [stand_in((), (), torch.int64, self.device) for _ in self.are_seeds]
        with self._on_device():
            self.kernel.prepare(*self._arrange([like.get(id(each), 0) for each in fakes], seeds, stand_in)[0])

    def _on_device(self) -> Any:
        return torch.cuda.device(self.device) if self.device.type == "cuda" else contextlib.nullcontext()

    def _arrange(
        self, arguments: Sequence[Any], all_seeds: Any, empty: Callable[..., Any]
    ) -> tuple[list[Any], dict[str, Any], list[Any]]:
        """The kernel's tensors and sizes, and the outputs as PyTorch sees them."""
        given, seeds = iter(arguments), iter(all_seeds)
        sizes = dict(zip(self.sizes, given, strict=False))
        shapes, layouts = eval(self.layouts, {}, sizes)
        tensors = []
        for shape, is_seed, is_scalar in zip(shapes, self.are_seeds, self.are_scalars, strict=True):
            tensor = next(seeds if is_seed else given)
            if is_scalar:
                tensors.append(_signed(tensor).item() if torch.is_tensor(tensor) else tensor)
            else:
                # Dimensions are only split, or dropped if they are 1, which any strides allow.
                tensors.append(_signed(tensor if tensor.shape == shape else tensor.view(shape)))
        results = []
        for buffer, (shape, strides, own_shape, own_strides) in zip(self.outputs, layouts, strict=True):
            if buffer.dtype:
                results.append(whole := empty(shape, strides, dtype=buffer.dtype, device=self.device))
            else:
                whole = next(given)
            tensors.append(
                _signed(
                    whole if (shape, strides) == (own_shape, own_strides) else whole.as_strided(own_shape, own_strides)
                )
            )
        if self.has_check:
            tensors.append(empty((), (), dtype=torch.bool, device=self.device))
        return tensors, sizes, results

    def _tune(self, tensors: Sequence[Any], sizes: dict[str, Any]) -> None:
        def show(fraction: float, seconds: float) -> None:
            print(
                f"\rheddle: tuning {self.kernel.name}: {fraction:4.0%}, {seconds * 1e6:.0f} µs", end="", file=sys.stderr
            )

        budget, self.budget = self.budget, 0
        self.kernel.tune(*tensors, **sizes, budget=budget, progress=show)
        print(file=sys.stderr)


def compile_together(launches: Mapping[Launch, Sequence[Any]]) -> None:
    """A kernel is planned on one core, and each would otherwise wait for its first call, which reports any fault."""
    if len(launches) > 1:
        with ThreadPoolExecutor() as pool:
            for launch, fakes in launches.items():
                pool.submit(launch.prepare, fakes)


def _signed(tensor: Any) -> Any:
    return tensor.view(torch.int64) if tensor.dtype == torch.uint64 else tensor
