"""Cuts an ATen graph into kernels, and the operators that must run in eager between them."""

import hashlib
import inspect
import logging
import operator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils import _pytree

from .._library import Error
from ._cuts import Cuts
from ._launch import Buffer, Launch, Settings, compile_together
from ._program import Program, Tensor, symbols_in
from ._reductions import HEAVY
from ._scores import IS_SCORE
from ._sizes import Unsupported, size_of, text_of
from ._table import lowering_of
from ._values import Meta, Value, constant, plain

_log = logging.getLogger("heddle")
aten = torch.ops.aten

_LONGEST_INLINED = 12
_PRODUCTS = ("aten.mm.", "aten.bmm.")


@dataclass(eq=False)
class _Part:
    """The operators that become one kernel."""

    program: Program
    values: dict[fx.Node, Any] = field(default_factory=dict)
    outputs: list[fx.Node] = field(default_factory=list)
    #: For each input of the graph that it overwrites, the tensor that does.
    updates: dict[fx.Node, Tensor] = field(default_factory=dict)
    symbols: set[Any] = field(default_factory=set)


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and (
        node.target.is_view or node.target is aten._unsafe_view.default
    )


def _readers(node: fx.Node) -> list[fx.Node]:
    """Looking through views."""
    return [
        each for user in node.users for each in (_readers(user) if _is_view(user) and user.args[0] is node else [user])
    ]


def _is_repeated(node: fx.Node) -> bool:
    """Whether it has several readers, or one that reads each element several times."""
    if len(node.users) != 1:
        return len(_readers(node)) > 1
    user = next(iter(node.users))
    if user.target is aten.expand.default and str(user.meta["val"].shape) != str(node.meta["val"].shape):
        return True
    return _is_view(user) and user.args[0] is node and _is_repeated(user)


def _feeds(node: fx.Node, names: tuple[str, ...]) -> bool:
    """Whether it goes only into operators whose names start so."""
    passing = (aten._to_copy.default, aten.clone.default, torch.ops.prims.convert_element_type.default)
    return all(
        _feeds(each, names) if each.target in passing else str(each.target).startswith(names) for each in _readers(node)
    )


def _tensors_of(node: fx.Node) -> list[Any]:
    return [each for each in _pytree.tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]


def _is_number(tensor: Any) -> bool:
    """PyTorch lets these meet tensors of any device. A Python float that changes between calls becomes one."""
    return bool(tensor.device.type == "cpu" and tensor.dim() == 0)


def _evaluate(formula: str, sizes: dict[str, int]) -> Any:
    return eval(formula, {}, sizes)


class _Translation:
    def __init__(self, module: Any, stage: str, settings: Settings) -> None:
        self.module, self.stage, self.settings = module, stage, settings
        #: Parts, and the nodes that run as they are.
        self.steps: list[Any] = []
        self.part: _Part | None = None
        self.homes: dict[fx.Node, _Part] = {}
        #: Views and sizes, which are made only if something outside a kernel needs them.
        self.lazy: set[fx.Node] = set()
        self.fallbacks: set[str] = set()
        #: For each symbol, an input and the dimension of it that gives its value, if it is a tensor.
        self.origins: dict[Any, tuple[fx.Node, int | None]] = {}
        self.graph = fx.Graph()
        self.made: dict[fx.Node, Any] = {}
        #: The launches that have no symbolic size, each with the fake tensors that it is called on.
        self.static: dict[Launch, list[Any]] = {}
        self.uses_gpu = any(each.is_cuda for node in module.graph.nodes for each in _tensors_of(node))
        self._advance_updates()
        self.cuts = Cuts(module.graph, stage, lambda node: [] if _is_view(node) else _readers(node))

    def run(self) -> Any:
        for node in self.module.graph.nodes:
            self._visit(node)
        if self.fallbacks and not self.settings.fallback:
            raise Error(f"these operators cannot be compiled: {', '.join(sorted(self.fallbacks))}")
        if self.fallbacks:
            _log.warning("heddle: these operators run in eager: %s", ", ".join(sorted(self.fallbacks)))
        parts = [step for step in self.steps if isinstance(step, _Part)]
        for step in self.steps:
            if isinstance(step, _Part):
                self._emit(
                    step, len(step.program.equations) / max(sum(len(each.program.equations) for each in parts), 1)
                )
            else:
                self._made(step)
        compile_together(self.static)
        return fx.GraphModule(self.module, self.graph)

    def _advance_updates(self) -> None:
        """An input is overwritten as soon as nothing more reads it, so that the kernel with its new value can do so."""
        nodes = list(self.module.graph.nodes)
        places = {node: place for place, node in enumerate(nodes)}
        for node in nodes:
            if node.target is aten.copy_.default and not node.users:
                earlier = [each for each in _readers(node.args[0]) if each is not node and each.op != "output"]
                last = max([*earlier, node.args[1]], key=places.__getitem__)
                if last.op != "placeholder" and places[last] < places[node]:
                    last.append(node)

    def _visit(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if node.op == "placeholder":
            sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for d, size in sizes:
                if isinstance(size := size_of(size), sympy.Symbol):
                    self.origins.setdefault(size, (node, d))
        elif isinstance(value, torch.SymInt) and self._is_known(size_of(value)):
            self.lazy.add(node)
            return
        elif node.op == "call_function":
            try:
                return self._lower(node)
            except Unsupported:
                tensors = [each for source in (node, *node.all_input_nodes) for each in _tensors_of(source)]
                is_free = _is_view(node) or node.target is operator.getitem
                if _tensors_of(node) and not (is_free or (self.uses_gpu and all(map(_is_number, tensors)))):
                    self.fallbacks.add(str(node.target))
        for each in node.all_input_nodes:
            self._require(each)
        sources = filter(_tensors_of, node.all_input_nodes)
        if any(each in self.homes or each in self.lazy for each in sources) or node.is_impure():
            self.part = None
        # What needs no part's results may as well come before the open one.
        self.steps.insert(len(self.steps) - (self.part is not None), node)

    def _is_known(self, size: Any) -> bool:
        try:
            text_of(size)
        except Unsupported:
            return False
        return symbols_in(size) <= self.origins.keys()

    def _require(self, node: fx.Node) -> None:
        """Something outside its own kernel reads it."""
        if node in self.lazy:
            for each in node.all_input_nodes if _tensors_of(node) else ():
                self._require(each)
        elif node in self.homes and node not in self.homes[node].outputs:
            self.homes[node].outputs.append(node)

    def _part_for(self, node: fx.Node) -> _Part:
        read = [each for source in node.all_input_nodes for each in _tensors_of(source) if not _is_number(each)]
        tensors = [*_tensors_of(node), *read]
        # Attention may keep its seed in a uint64, or on the CPU.
        is_odd = len({each.device for each in tensors}) != 1 or any(each.dtype == torch.uint64 for each in tensors)
        if is_odd and "scaled_dot_product" not in str(node.target):
            raise Unsupported
        device = tensors[0].device if tensors else None
        # Beside a GPU, the host's work is not worth the emulator's time.
        if device is None or device.type != ("cuda" if self.uses_gpu else "cpu"):
            raise Unsupported
        is_cut = self.cuts.comes_before(node, len(self.part.program.equations) if self.part else 0)
        if self.part is None or self.part.program.device != device or is_cut:
            self.part = _Part(Program(device))
            self.steps.append(self.part)
        return self.part

    def _lower(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            source, place = node.args
            if source in self.homes and not _tensors_of(node):
                self.made[node] = node.meta.get("val")
            elif source in self.homes:
                self.homes[node] = part = self.homes[source]
                part.values[node] = part.values[source][place]
                part.program.stem, part.program.strides = node.name, self._meta(part, node.meta["val"]).strides
                part.values[node] = self._named(part, node, part.values[node])
            elif source in self.lazy:
                self.lazy.add(node)
            else:
                raise Unsupported
        elif node.target is aten.copy_.default and node.args[0].op == "placeholder":
            self._update(self._part_for(node), node)
        elif node.target in (aten._assert_tensor_metadata.default,):
            return
        elif not lowering_of(node.target):
            raise Unsupported
        elif _is_view(node):
            self._value(self._part_for(node), node, is_new=True)
            self.lazy.add(node)
        else:
            part = self._part_for(node)
            part.values[node] = self._named(part, node, self._apply(part, node))
            self.homes[node] = part

    def _meta(self, part: _Part, tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor):
            return None
        meta = Meta.of(tensor)
        if not (symbols := symbols_in(*meta.shape, *meta.strides)) <= self.origins.keys():
            raise Unsupported
        part.symbols |= symbols
        return meta

    def _apply(self, part: _Part, node: fx.Node) -> Any:
        value, program, lower = node.meta["val"], part.program, lowering_of(node.target)
        is_list = isinstance(value, (list, tuple))
        # Other operators take a float as a setting, which must be known.
        takes_float = any(isinstance(each.meta.get("val"), torch.SymFloat) for each in node.all_input_nodes)
        if takes_float and torch.Tag.pointwise not in node.target.tags:
            raise Unsupported
        if node.kwargs.get("pin_memory"):
            raise Unsupported
        out: Any = [self._meta(part, each) for each in value] if is_list else self._meta(part, value)
        arguments, options = fx.node.map_arg((node.args, node.kwargs), lambda each: self._value(part, each))
        metas = out if is_list else [out]
        if all(0 in each.shape for each in metas if each):
            empties = [each and constant(0, each.type, each.shape) for each in metas]
            return empties if is_list else empties[0]
        assert lower
        try:
            inspect.signature(lower).bind(program, out, *arguments, **options)
        except TypeError:
            raise Unsupported from None
        program.stem, program.operator, program.strides = node.name, node.target, next(filter(None, metas)).strides
        return lower(program, out, *arguments, **options)

    def _named(self, part: _Part, node: fx.Node, value: Any) -> Any:
        """What has one reader stays unrounded, as under Inductor."""
        if not isinstance(value, Value):
            return value
        if node.meta.get(IS_SCORE):
            value = replace(value, is_rounded=True)
        is_shared = _is_repeated(node)
        # A convolution that meets another in a sum is stored before its norm, and would be so in f32.
        is_rounded = is_shared or node.target is aten.convolution.default
        if value.cost > (0 if is_shared else _LONGEST_INLINED) or value.cost >= HEAVY:
            return part.program.define(
                value, is_rounded=is_rounded or _feeds(node, (*_PRODUCTS, "aten._scaled_dot_product"))
            )
        return value

    def _value(self, part: _Part, node: fx.Node, is_new: bool = False) -> Any:
        given = node.meta.get("val")
        if node in part.values:
            return part.values[node]
        if not _tensors_of(node) and not isinstance(given, torch.SymFloat):
            if not isinstance(given, (int, torch.SymInt, type(None))) or (
                given is not None and not self._is_known(size_of(given))
            ):
                raise Unsupported
            part.symbols |= symbols_in(size_of(given))
            return size_of(given)
        if node in self.lazy and node.target is operator.getitem:
            value = self._value(part, node.args[0])[node.args[1]]
        elif node in self.lazy or is_new:
            value = self._apply(part, node)
        elif isinstance(given, torch.SymFloat) or (self.uses_gpu and _is_number(given)):
            value = part.program.scalar(node.name, Meta.of(given).type if _tensors_of(node) else "f64", node)
            self._require(node)
        elif 0 in (meta := self._meta(part, given)).shape or given.device != part.program.device:
            value = constant(0, meta.type, meta.shape)
        else:
            value = part.program.input(node.name, meta, node)
            self._require(node)
        part.values[node] = value
        return value

    def _update(self, part: _Part, node: fx.Node) -> None:
        target, source = node.args[:2]
        meta = self._meta(part, target.meta["val"])
        value = self._value(part, source).converted(meta.type).broadcast(meta.shape)
        if node.users or any(stride == 0 for stride in meta.strides):
            raise Unsupported
        if 0 in meta.shape:
            return
        # To be updated in place it must be declared as the input is, and be no other output.
        tensor = value.tensor
        is_private = self.homes.get(source) is part and all(each.op != "output" for each in _readers(source))
        if (
            not (tensor and is_private and tensor.dimensions == plain(meta.shape))
            or source in part.outputs
            or tensor in part.updates.values()
            or list(tensor.order) != sorted(tensor.order)
        ):
            part.program.stem, part.program.strides = f"{target.name}_new", ()
            tensor = part.program.define(value.viewed(plain(meta.shape), lambda point: point)).tensor
        part.updates[target] = tensor

    def _made(self, node: fx.Node) -> Any:
        if node not in self.made:
            if node in self.lazy and not _tensors_of(node):
                self.made[node] = self._size(size_of(node.meta["val"]))
            else:
                self.made[node] = self.graph.node_copy(node, self._made)
        return self.made[node]

    def _size(self, size: Any) -> Any:
        if isinstance(size, sympy.Symbol):
            node, d = self.origins[size]
            return self.made[node] if d is None else self.graph.call_method("size", (self.made[node], d))
        symbols = list(symbols_in(size))
        return self.graph.call_function(_evaluate, (text_of(size), {str(each): self._size(each) for each in symbols}))

    def _emit(self, part: _Part, share: float) -> None:
        program = part.program
        buffers: dict[fx.Node, Buffer] = {}
        overwritten = {tensor: target for target, tensor in part.updates.items()}
        for target, tensor in part.updates.items():
            buffers[target] = Buffer(tensor, Meta.of(target.meta["val"]), None)
        for node in part.outputs:
            value, fake = part.values[node], node.meta.get("val")
            if value.tensor in overwritten and value.type == value.tensor.type:
                self.made[node] = self._made(overwritten[value.tensor])
            elif fake.device != program.device or 0 in value.shape:
                shape = [self._size(each) if symbols_in(each) else each for each in value.shape]
                self.made[node] = self.graph.call_function(
                    torch.zeros, (shape,), {"dtype": fake.dtype, "device": fake.device}
                )
            else:
                tensor, meta = value.tensor, Meta.of(fake)
                if not tensor or any(each.tensor is tensor for each in buffers.values()):
                    program.stem, program.strides = node.name, meta.strides
                    tensor = program.define(value).tensor
                buffers[node] = Buffer(tensor, meta, fake.dtype)
        if not buffers:
            return

        outputs = [each.tensor for each in buffers.values()]
        if program.checks:
            program.stem = "in_range"
            outputs.append(
                program.define(Value((), "bool", lambda _: f"({' and '.join(program.checks)})", 0, True)).tensor
            )
        symbols = sorted(part.symbols, key=str)
        source = program.source(self.stage, outputs, symbols)
        if self.settings.dump is not None:
            (folder := Path(self.settings.dump)).mkdir(parents=True, exist_ok=True)
            (folder / f"{self.stage}_{hashlib.sha256(source.encode()).hexdigest()[:8]}.hd").write_text(source)
        launch = Launch(source, program, list(map(str, symbols)), list(buffers.values()), self.settings.budget * share)
        given = [*filter(None, program.inputs.values()), *part.updates]
        if not symbols:
            self.static[launch] = [each.meta["val"] for each in given]
        call = self.graph.call_function(launch, (*map(self._size, symbols), *map(self._made, given)))
        for place, node in enumerate(node for node, each in buffers.items() if each.dtype):
            self.made[node] = self.graph.call_function(operator.getitem, (call, place))


def translate(module: Any, stage: str, settings: Settings) -> tuple[Any, set[str]]:
    """A graph that calls kernels, and the operators that it leaves to eager."""
    translation = _Translation(module, stage, settings)
    return translation.run(), translation.fallbacks
