"""The outputs that a call leaves out: their shapes, their memory, and the tuple that returns them.

Shapes are worked out here and not by the library, since under `torch.compile` sizes are symbols. The library still
checks them at the launch.
"""

import ast
import collections
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._arguments import INTEGER, PACKED_TYPES, REAL, VIEW, Parameter, View, from_dlpack, unviewed
from ._frameworks import blame, framework_of
from ._library import Error
from ._signature import WORKSPACE, Place, Signature

_NAME = r"\b[A-Za-z_]\w*"
_DIMENSION_LIMIT = 2**31

#: What a formula may call. As in the language, a divisor of 0 gives 0.
DIVISIONS: dict[str, Any] = {
    "quotient": lambda a, b: a // b if b != 0 else 0,
    "remainder": lambda a, b: a % b if b != 0 else 0,
}


@dataclass(frozen=True)
class Source:
    """Where a size comes from: an argument that is a number, or a tensor's dimension less a constant."""

    index: int
    dimension: int | None = None
    offset: int = 0


class NewOutputs:
    """The outputs that calls with these places and kinds of argument leave out."""

    def __init__(self, signature: Signature, places: Sequence[Place], kinds: Sequence[int]) -> None:
        self.matched = signature.match(places, [kind in (INTEGER, REAL) for kind in kinds])
        self.parameters = [each for each in signature.tensors if each not in self.matched]
        if not signature.fits(self.matched):
            self.parameters = []
        self.names = tuple(each.name for each in self.parameters)

        tensors = [self.matched.index(each) for each in (*signature.tensors, WORKSPACE) if each in self.matched]
        if self.names and not tensors:
            raise Error(f"no argument is a tensor, whose library could allocate '{self.names[0]}': pass the outputs")
        #: The argument whose library and device they take.
        self.first = tensors[0] if tensors else 0

        known: dict[str, int | Source] = {}
        for index in reversed(tensors):
            known |= _sizes_in(self._parameter_at(index), index, kinds[index])
        for index, (place, kind) in enumerate(zip(places, kinds, strict=True)):
            if isinstance(place, str) and kind == INTEGER:
                known[place] = Source(index)
        known |= signature.fixed

        #: The formulas' variables.
        self.sizes: dict[str, int | Source] = {}
        for parameter in self.parameters:
            for size in re.findall(_NAME, " ".join(parameter.shape)):
                if size not in known:
                    raise Error(
                        f"the shape of '{parameter.name}' depends on the size {size}, which no tensor settles:"
                        f" give it by name as an integer, as in {size}=256"
                    )
                self.sizes[f"size_{size}"] = known[size]
        #: For each output, a Python expression for each dimension.
        self.formulas = [[_formula(extent) for extent in each.shape] for each in self.parameters]
        self._compiled = [compile(f"[{', '.join(each)}]", "<heddle>", "eval") for each in self.formulas]

    def shapes(self, values: Sequence[Any]) -> list[list[Any]]:
        scope = DIVISIONS | {name: self._size(source, values) for name, source in self.sizes.items()}
        shapes = [eval(formula, scope) for formula in self._compiled]
        for parameter, shape in zip(self.parameters, shapes, strict=True):
            for dimension, extent in enumerate(shape):
                if isinstance(extent, int) and not 0 <= extent < _DIMENSION_LIMIT:
                    raise Error(
                        f"dimension {dimension} of '{parameter.name}', {parameter.shape[dimension]}, would be {extent},"
                        f" and {'cannot be negative' if extent < 0 else 'must be below the limit of 2^31'}"
                    )
        return shapes

    def allocate(self, values: Sequence[Any]) -> list[Any]:
        if not self.parameters:
            return []
        first = unviewed(values[self.first])
        framework = framework_of(type(first))
        shapes = self.shapes(values)
        return [framework.empty(first, each, shape) for each, shape in zip(self.parameters, shapes, strict=True)]

    def result(self, tensors: Sequence[Any]) -> Any:
        """What the call returns."""
        if len(tensors) > 1:
            return tuple_type(self.names)(*tensors)
        return tensors[0] if tensors else None

    def _parameter_at(self, index: int) -> Parameter:
        parameter = self.matched[index]
        assert parameter
        return parameter

    def _size(self, source: int | Source, values: Sequence[Any]) -> Any:
        if isinstance(source, int):
            return source
        value = values[source.index]
        if source.dimension is None:
            # A symbol must stay one, and NumPy's integers would wrap round.
            return value.item() if hasattr(value, "item") else value
        parameter = self._parameter_at(source.index)
        try:
            shape = _shape_of(value)
        except (RuntimeError, BufferError) as fault:
            raise blame(parameter.name, fault) from None
        if len(shape) != len(parameter.shape):
            raise Error(
                f"'{parameter.name}' has rank {len(shape)}, with shape {list(shape)}, but is declared as"
                f" {parameter.type}[{', '.join(parameter.shape)}], of rank {len(parameter.shape)}"
            )
        return shape[source.dimension] - source.offset


@functools.cache
def tuple_type(names: tuple[str, ...]) -> Any:
    make: Any = collections.namedtuple
    kind = make("Outputs", names, rename=True, module="heddle")
    # Pickle could not find the class by its name.
    kind.__reduce__ = lambda outputs: (_unpickle, (names, *outputs))
    return kind


def _unpickle(names: tuple[str, ...], *tensors: Any) -> Any:
    return tuple_type(names)(*tensors)


def _sizes_in(parameter: Parameter, index: int, kind: int) -> dict[str, Source]:
    """Those that stand alone in a dimension, or plus a constant."""
    if parameter is WORKSPACE:
        return {}
    has_rows_of_bytes = kind != VIEW and (parameter.is_sparse or parameter.type in PACKED_TYPES)
    sizes: dict[str, Source] = {}
    for dimension, extent in enumerate(parameter.shape[:-1] if has_rows_of_bytes else parameter.shape):
        if found := re.fullmatch(rf"({_NAME})([+-]\d+)?", extent.replace(" ", "")):
            sizes.setdefault(found[1], Source(index, dimension, int(found[2] or 0)))
    return sizes


def _shape_of(value: Any) -> Sequence[Any]:
    if type(value) is View:
        return _shape_of(value.tensor) if value.shape is None else value.shape
    if hasattr(value, "shape"):
        return value.shape  # type: ignore[no-any-return]
    framework_of(type(value)).is_on_gpu(value)
    return from_dlpack(value, False, {})[0][3]


class _DivisionsAsCalls(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        function = {ast.FloorDiv: "quotient", ast.Mod: "remainder"}.get(type(node.op))
        return ast.Call(ast.Name(function, ast.Load()), [node.left, node.right], []) if function else node


def _formula(extent: str) -> str:
    """From the notation of manifests, where `#0 = ...;` names a long part, and a size may be called `lambda`."""
    text = re.sub(_NAME, r"size_\g<0>", extent).replace("#", "part_")
    if ";" in text:
        text = f"({text.replace('=', ':=').replace(';', ',')})[-1]"
    return ast.unparse(_DivisionsAsCalls().visit(ast.parse(text, mode="eval")))
