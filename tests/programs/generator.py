"""Writes a valid program, and sizes for it, from a seed.

An expression is grown from the indices that it may use. Its leaves are reads, which reuse a tensor that has the right
extents or declare a new one, and a new temporary is grown in the same way. Sums of products, chained products and
softmaxes are made far more often than chance would, since that is where the compiler decides the most; so are
convolutions and recurrences. Conditions look only at indices and inputs, so that rounding never changes a branch.
A comment at the top names each input that an output is to overwrite.
"""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from catalogue import Sizes

REALS = ["f32", "f32", "bf16", "bf16", "f16", "f64", "e4m3", "e5m2"]
INTEGERS = ["i32", "i32", "i8", "u8", "i16", "i64", "bool"]
PACKED = ["i4", "u4", "b1"]
OPERANDS = [(each, each) for each in ["bf16"] * 6 + ["f16"] * 3 + ["e4m3", "i8", "tf32", "f32", "f64", "i4", "b1"]]
OPERANDS += [("bf16", "i8"), ("f16", "u4"), ("u8", "i8"), ("e5m2", "e4m3"), ("f32", "bf16")]
EXTENTS = [[1, 2, 3, 4, 5], [8, 16, 17, 24, 32], [16, 33, 48, 64, 72], [40, 64, 96, 128, 131, 136, 200, 264]]
# The most points that the indices in one scope may have.
MOST_POINTS = 1_500_000

# An index is named after its size, as `m2` after `M`.
Indices = list[str]
Choice = TypeVar("Choice")


def size_of(index: str) -> str:
    return index[0].upper()


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.type}" + (f"[{', '.join(self.shape)}]" if self.shape else "")


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.extents = {size: self.pick(EXTENTS[rank]) for size, rank in zip("BHKJMN", [0, 0, 2, 1, 3, 3], strict=True)}
        for odds, extents in [(0.3, EXTENTS[3]), (0.15, [1, 1, 0]), (0.08, [1030, 4608, 17000])]:
            if self.chance(odds):
                self.extents[self.pick(list("KJMN"))] = self.pick(extents)
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.defined: list[Tensor] = []
        self.equations: list[str] = []
        self.aliases: list[str] = []
        self.callees: list[str] = []
        self.used: set[str] = set()
        self.count = 0

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return self.random.choice(choices)

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def some(self, indices: Indices, odds: float = 0.6) -> Indices:
        return [index for index in indices if self.chance(odds)] or indices[-1:]

    def shuffled(self, indices: Indices, odds: float = 0.35) -> Indices:
        return self.random.sample(indices, len(indices)) if self.chance(odds) else indices

    def name(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def points(self, scope: Indices) -> int:
        return math.prod(max(self.extents[size_of(index)], 1) for index in scope)

    def new_index(self, scope: Indices, sizes: str) -> str:
        points = self.points(scope)
        size = self.pick([each for each in sizes if points * self.extents[each] <= MOST_POINTS] or ["B"])
        self.used.add(size)
        return self.name(size.lower())

    @staticmethod
    def binder(indices: Indices) -> str:
        return ", ".join(f"{index} < {size_of(index)}" for index in indices)

    def subscripts_for(self, tensor: Tensor, indices: Indices) -> Indices | None:
        """The indices in the order of the tensor's dimensions, if all of its extents are among theirs."""
        if not Counter(tensor.shape) <= Counter(map(size_of, indices)):
            return None
        left = list(self.shuffled(indices))
        return [left.pop([size_of(index) for index in left].index(size)) for size in tensor.shape]

    def access(self, tensor: Tensor, subscripts: Indices, scope: Indices) -> str:
        if not subscripts:
            return tensor.name
        if self.chance(0.85):
            return f"{tensor.name}[{', '.join(subscripts)}]"
        changed = list(subscripts)
        place = self.random.randrange(len(changed))
        i, other = changed[place], self.pick(scope)
        forms = [f"{i} + 8", f"{i} - 1", f"{i} + {other} - 2", f"2 * {i}", f"{i} // 2", f"{size_of(i)} - 1 - {i}", "0"]
        changed[place] = self.pick(forms) if self.chance(0.85) else f"{i} + {self.input([i], ['i32', 'i64'])}"
        return f"({tensor.name}[{', '.join(changed)}] ?? {self.pick([0, 0, 0, 1])})"

    def input(self, indices: Indices, types: list[str]) -> str:
        for tensor in self.inputs:
            subscripts = self.subscripts_for(tensor, indices) or []
            if tensor.type in types and subscripts and len(subscripts) == len(indices) and self.chance(0.5):
                return self.access(tensor, subscripts, indices)
        order = self.shuffled(indices) if indices else []
        tensor = Tensor(self.name("X"), self.pick(types if order else ["f32"]), tuple(map(size_of, order)) or ("1",))
        self.inputs.append(tensor)
        return self.access(tensor, order, indices) if order else f"{tensor.name}[0]"

    def define(self, indices: Indices, value: str, is_output: bool) -> Tensor:
        """`value` is floating point, as all but a few expressions are: any output type of these takes it."""
        tensor = Tensor(self.name("Y" if is_output else "T"), self.pick(REALS[:6]), tuple(map(size_of, indices)))
        self.equations.append(tensor.name + (f"[{self.binder(indices)}]" if indices else "") + f" = {value}")
        self.defined.append(tensor)
        if is_output:
            self.outputs.append(tensor)
        return tensor

    def named(self, indices: Indices, value: str) -> str:
        """The value, through a tensor of its own."""
        order = self.shuffled(indices)
        return self.access(self.define(order, value, self.chance(0.25)), order, indices)

    def leaf(self, indices: Indices) -> str:
        for tensor in reversed(self.defined):
            subscripts = self.subscripts_for(tensor, indices)
            if subscripts is not None and self.chance(0.8 if len(subscripts) == len(indices) else 0.35):
                return self.access(tensor, subscripts, indices)
        return self.input(indices, self.pick([REALS] * 6 + [INTEGERS] * 2 + [PACKED]))

    def condition(self, i: str, scope: Indices) -> str:
        j = self.pick([index for index in scope if index != i] or [size_of(i) + " // 2"])
        if self.chance(0.2):
            return f"({self.condition(i, scope)} {self.pick(['and', 'and', 'or'])} {self.condition(i, scope)})"
        if self.chance(0.2):
            return self.input([*self.some([index for index in scope if index != i], 0.4), i], ["bool"])
        if self.chance(0.2):
            return f"{i} < 12 * {self.input([index for index in scope if index != i][:1], ['u8', 'i32', 'i64'])}"
        if self.chance(0.12):
            low, high = (self.input([index for index in scope if index != i][-1:], ["i32", "i64"]) for _ in range(2))
            return f"{low} <= {i} < {high} + 20"
        forms = [f"{i} <= {j}", f"{i} > {j} + 3", f"abs({i} - {j}) < 20", f"{j} - 70 < {i} <= {j}", f"{i} != {j}"]
        forms += [f"{i} // 24 {self.pick(['<', '<=', '==', '>'])} {j} // 24"]
        return self.pick([*forms, f"{i} % 3 == 1", f"2 * {i} >= {j}", f"{i} < 21", f"{i} < {j} // 16 * 16"])

    def where(self, i: str, scope: Indices, odds: float = 0.3) -> str:
        return f" where {self.condition(i, scope)}" if self.chance(odds) else ""

    def operand(self, indices: Indices, type: str, depth: int) -> str:
        if self.chance(0.7) or type in PACKED:
            return self.input(indices, [type])
        value = f"{type}({self.value(indices, depth - 1)})" if type != "i8" else f"i8({self.input(indices, ['i32'])})"
        return self.named(indices, value) if self.chance(0.3) else value

    def product(self, indices: Indices, depth: int) -> str:
        *batches, row, column = self.shuffled(indices)
        summed = [self.new_index(indices, "KKKJN")]
        if self.chance(0.15):
            summed.insert(0, self.new_index(indices + summed, "BH"))
        sides = [self.pick(["a", "b", "ab"]) for _ in batches]
        operands = []
        for side, own, type in zip("ab", (row, column), self.pick(OPERANDS), strict=True):
            shared = [index for index, users in zip(batches, sides, strict=True) if side in users]
            operands.append(self.operand([*shared, own, *summed], type, depth))
        return f"sum[{self.binder(summed)}{self.where(summed[-1], indices, 0.2)}]({' * '.join(operands)})"

    def attention(self, indices: Indices) -> str:
        *batches, row, column = indices
        j = self.new_index(indices, "NNJ")
        d = self.new_index([*batches, row, j], "KJ")
        type, scope = self.pick(["bf16", "f16"]), [*batches, row, j]
        keys = batches if self.chance(0.7) else batches[:-1]
        score = (
            f"sum[{self.binder([d])}]({self.input([*batches, row, d], [type])} * {self.input([*keys, j, d], [type])})"
        )
        score = self.pick([f"{score} / 8", f"0.2 * {score}", f"5 * tanh({score} / 40)"])
        if self.chance(0.3):
            score = f"({score} + {self.input(self.some(scope), REALS)})"
        if self.chance(0.5):
            score = self.named(scope, score)
        weight = f"softmax[{j}{self.where(j, scope, 0.6)}]({score})" if self.chance(0.85) else f"relu({score})"
        return f"sum[{self.binder([j])}]({type}({weight}) * {self.input([*keys, j, column], [type])})"

    def convolution(self, indices: Indices) -> str:
        """Forwards or transposed, with any stride, dilation and padding."""
        *others, feature = self.shuffled(indices, 0.7)
        sliding = self.some(others)
        batches = [index for index in others if index not in sliding]
        taps: Indices = []
        for _ in sliding:
            taps.append(self.new_index(indices + taps, "BH"))
        channel = self.new_index(indices + taps, "HJK")
        is_transposed, tests = self.chance(0.4), []
        subscripts = {index: index for index in [*batches, channel]}
        for index, tap in zip(sliding, taps, strict=True):
            stride, offset = self.pick([1, 1, 2, 2, 3]), f"{self.pick([1, 1, 2])} * {tap} - {self.pick([0, 1, 2])}"
            subscripts[index] = (
                f"({index} - ({offset})) // {stride}" if is_transposed else f"{stride} * {index} + {offset}"
            )
            tests += [f"({index} - ({offset})) % {stride} == 0"] * is_transposed
        types = self.pick(OPERANDS[:14])
        order = self.pick([[*batches, channel, *sliding], [*batches, *sliding, channel]])
        image = Tensor(self.name("X"), types[0], tuple(map(size_of, order)))
        self.inputs.append(image)
        read = f"({image.name}[{', '.join(subscripts[index] for index in order)}] ?? 0)"
        where = f" where {' and '.join(tests)}" if tests else ""
        weights = self.input([feature, channel, *taps], [types[1]])
        return f"sum[{self.binder(self.shuffled([channel, *taps]))}{where}]({read} * {weights})"

    def recurrence(self, indices: Indices, depth: int) -> str:
        """A scan, or steps that hold a reduction. Its state contracts, so that error bounds stay useful."""
        along, name, term = self.pick(indices), self.name("T"), f"f32({self.value(indices, depth - 1)})"
        step = f"{along} {self.pick('--+')} 1"

        def earlier(changes: dict[str, str]) -> str:
            subscripts = ({along: step} | changes).get
            return f"({name}[{', '.join(subscripts(index, index) for index in indices)}] ?? {self.pick([0, 0, 1])})"

        forms = [
            f"{earlier({})} + {term}",
            f"{term} - 0.5 * {earlier({})}",
            f"sigmoid({self.leaf(self.some(indices))}) * {earlier({})} + {term}",
            f"max({earlier({})}, {term})",
            f"if {self.condition(along, indices)} then {term} else {earlier({})} + 1",
        ]
        across = self.pick(indices)
        if across != along and self.extents[size_of(along)] < 300 > self.extents[size_of(across)] and self.chance(0.5):
            k = self.name(across[0])
            state, weights = earlier({across: k}), self.input([across, k], ["bf16"])
            forms = [
                f"tanh({term} + sum[{self.binder([k])}](bf16({state}) * {weights}) / 1024)",
                f"{term} + 0.25 * {earlier({})} - 0.25 * mean[{self.binder([k])}]({state})",
            ]
        self.equations.append(f"{name}[{self.binder(indices)}] = {self.pick(forms)}")
        self.defined.append(Tensor(name, "f32", tuple(map(size_of, indices))))
        return self.access(self.defined[-1], indices, indices)

    def prefix(self, indices: Indices, depth: int) -> str:
        along = self.pick(indices)
        j = self.name(along[0])
        term = self.value([j if index == along else index for index in indices], depth - 1)
        bound = f"{j} {self.pick(['<', '<=', '>', '>='])} {along}"
        return (
            f"clamp({self.pick(['sum', 'sum', 'max', 'min'])}[{self.binder([j])} where {bound}](f32({term})), -99, 99)"
        )

    def gathered(self, indices: Indices) -> str:
        """A product whose weights, or whose rows, the data chooses."""
        *rows, column = indices
        k, types = self.new_index(indices, "KJ"), self.pick(OPERANDS[:11])
        choice, count = self.input(self.some(rows, 0.8), ["i32", "i64"]), self.new_index([column, k], "BHJ")
        inner = [k] if self.chance(0.3) else self.shuffled([column, k])
        table = Tensor(self.name("X"), types[1], tuple(map(size_of, [count, *inner])))
        self.inputs.append(table)
        other = self.input([column, k] if inner == [k] else [*self.some(rows, 0.8), k], [types[0]])
        return f"sum[{self.binder([k])}]({other} * ({table.name}[{', '.join([choice, *inner])}] ?? 0))"

    def ranked(self, indices: Indices) -> str:
        i = self.pick(indices)
        keys = self.input(indices, REALS + INTEGERS) if self.chance(0.8) else f"random(3, {' + 999 * '.join(indices)})"
        rank = f"rank[{i}{self.where(i, indices)}]({keys})"
        bound = self.pick(["5", self.input([index for index in indices if index != i][:1], ["i32"])])
        return self.pick(
            [f"({rank} / 64)", f"(if {rank} {self.pick(['<', '>='])} {bound} then {self.leaf(indices)} else 1)"]
        )

    def update(self, indices: Indices, depth: int) -> None:
        """An output that overwrites an input."""
        old = Tensor(self.name("X"), self.pick(REALS[:6]), tuple(map(size_of, indices)))
        self.inputs.append(old)
        i, value, before = self.pick(indices), self.value(indices, depth), self.access(old, indices, indices)
        place = self.input([index for index in indices if index != i][:1], ["i32", "i64"])
        condition = self.pick([f"{i} == {place}", f"{place} <= {i} < {place} + 3", self.condition(i, indices)])
        new = Tensor(self.name("Y"), old.type, old.shape)
        form = self.pick([f"if {condition} then {value} else {before}", f"{before} + {value}"])
        self.equations.append(f"{new.name}[{self.binder(indices)}] = {form}")
        self.outputs.append(new)
        self.defined.append(new)
        self.aliases.append(f"# --in-place={old.name}={new.name}\n")

    def call(self, indices: Indices, depth: int) -> str:
        """Another kernel gets a value of this one, and its other inputs under their own names."""
        type = self.pick(REALS[:6])
        given = self.define(indices, f"{type}({self.value(indices, depth - 1)})", is_output=False)
        callee = Generator(self.random.getrandbits(32))
        callee.extents, callee.count, callee.callees = self.extents, self.count, self.callees
        callee.defined.append(first := Tensor(given.name, type, given.shape))
        result = callee.define(indices, callee.value(indices, depth - 1), is_output=True)
        self.count, name = callee.count, f"part{callee.count}"
        self.inputs += callee.inputs
        callee.inputs.insert(0, first)
        self.callees.append(callee.text(name))
        settled = {size for each in callee.inputs for size in each.shape}
        self.used |= settled & callee.used
        arguments = [each.name for each in callee.inputs]
        arguments += [f"{size} = {self.extents[size]}" for size in sorted(callee.used - settled)]
        results = ", ".join(each.name if each == result else "_" for each in callee.outputs)
        self.equations.append(f"{results} = {name}({', '.join(arguments)})")
        self.defined.append(result)
        return self.access(result, indices, indices)

    def reduction(self, indices: Indices, depth: int) -> str:
        kept = self.some(indices, 0.7) if self.chance(0.85) else []
        i = self.new_index(kept, "".join(map(size_of, indices)) * 2 + "BKJN")
        scope = self.shuffled([*kept, i])
        if self.chance(0.12):
            search = self.pick(["argmax", "argmin"])
            return f"{search}[{self.binder([i])}{self.where(i, scope)}]({self.input(scope, REALS)})"
        over = [i, self.new_index(scope, "BHJ")] if self.chance(0.2) else [i]
        reducer = self.pick(["sum", "sum", "sum", "mean", "mean", "max", "min", "logsumexp"])
        total = f"{reducer}[{self.binder(over)}{self.where(i, scope)}](f32({self.value(scope + over[1:], depth - 1)}))"
        # An empty `max`, `min` or `logsumexp` is infinite.
        return f"clamp({total}, -99, 99)" if reducer in ("max", "min", "logsumexp") else total

    def norm(self, indices: Indices, depth: int) -> str:
        """A value beside one or two reductions of itself."""
        tensor = self.define(indices, self.value(indices, depth - 1), self.chance(0.2))
        own = self.pick([indices[-1], *indices])

        def along(reducer: str, term: str) -> str:
            i = self.name(own[0])
            read = f"{tensor.name}[{', '.join(i if index == own else index for index in indices)}]"
            return f"{reducer}[{self.binder([i])}]({term.format(read)})"

        here = f"{tensor.name}[{', '.join(indices)}]"
        top, centre = along("max", "f32({})"), along("mean", "{}")
        forms = [
            f"({here} - {centre})",
            f"({here} * rsqrt({along('mean', f'({{}} - {centre}) ** 2')} + 1))",
            f"({here} / (1 + {along('sum', 'abs({})')}))",
            f"({here} - {top} - log({along('sum', f'exp({{}} - {top})')}))",
        ]
        return self.pick(forms)

    def value(self, indices: Indices, depth: int) -> str:
        if depth <= 0 or not indices:
            return self.leaf(indices)
        odds: dict[str, float] = {"leaf": 1, "function": 2, "operator": 4, "if": 1, "named": 3}
        odds |= {"reduction": 3, "softmax": 1, "norm": 2, "recurrence": 1.5, "call": 1}
        if self.points(indices) * max(self.extents[size_of(index)] for index in indices) <= MOST_POINTS:
            odds |= {"prefix": 1, "rank": 1}
        if len(indices) > 1:
            odds |= {"product": 5, "attention": 1.5, "convolution": 2.5, "gathered": 2}
        match self.random.choices(list(odds), list(odds.values()))[0]:
            case "function":
                forms = [
                    "relu({})",
                    "tanh({})",
                    "sigmoid({})",
                    "abs({})",
                    "bf16({})",
                    "({} / 4)",
                    "(1 - {})",
                    "gelu({})",
                    "softplus({})",
                ]
                return self.pick(forms).format(self.value(indices, depth - 1))
            case "operator":
                sides = [self.value(indices, depth - 1), self.value(self.some(indices), self.pick([0, depth - 1]))]
                return self.pick(["({} + {})", "({} - {})", "({} * {})", "max({}, {})"]).format(*self.shuffled(sides))
            case "if":
                condition = self.condition(self.pick(indices), indices)
                value, otherwise = self.value(indices, depth - 1), self.pick(["0", self.leaf(indices)])
                return f"(if {condition} then {value} else {otherwise})"
            case "named":
                return self.named(indices, self.value(indices, depth - self.chance(0.7)))
            case "reduction":
                return self.reduction(indices, depth)
            case "softmax":
                i = self.pick(indices)
                return f"softmax[{i}{self.where(i, indices)}]({self.value(indices, depth - 1)})"
            case "norm":
                return self.norm(indices, depth)
            case "product":
                return self.product(indices, depth)
            case "attention":
                return self.attention(indices)
            case "convolution":
                return self.convolution(indices)
            case "recurrence":
                return self.recurrence(indices, depth)
            case "gathered":
                return self.gathered(indices)
            case "rank":
                return self.ranked(indices)
            case "call":
                return self.call(indices, depth)
            case "prefix":
                return self.prefix(indices, depth)
        return self.leaf(indices)

    def program(self) -> tuple[str, Sizes]:
        indices: Indices = []
        for _ in range(self.pick([1, 1, 1, 2, 2, 3])):
            if not indices or self.chance(0.4):
                indices = []
                for sizes in self.pick([["M"], ["M", "NK"], ["M", "NKJM"], ["B", "M", "NKJ"], ["B", "H", "MJ", "KJ"]]):
                    indices.append(self.new_index(indices, sizes))
            depth = self.pick([1, 2, 2, 3, 3, 4])
            if self.chance(0.15):
                self.update(indices, depth - 1)
            else:
                self.define(self.shuffled(indices), self.value(indices, depth), is_output=True)
        source = "".join([*self.aliases, self.text("generated"), *self.callees])
        return source, {size: self.extents[size] for size in sorted(self.used)}

    def text(self, name: str) -> str:
        inputs, outputs = (", ".join(map(str, each)) for each in (self.inputs, self.outputs))
        return f"kernel {name}({inputs})\n    -> ({outputs}) {{\n  " + "\n  ".join(self.equations) + "\n}\n"


def generate(seed: int) -> tuple[str, Sizes]:
    return Generator(seed).program()
