"""Sizes, which may be PyTorch's symbols, and the arithmetic of subscripts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

#: An `int`, or an expression of SymPy.
Size = Any


class Unsupported(Exception):
    """The operator must run in eager."""


def size_of(value: Any) -> Size:
    value = value.node.expr if isinstance(value, torch.SymInt) else value
    return int(value) if isinstance(value, sympy.Integer) else value


def text_of(size: Size, is_extent: bool = False) -> str:
    """In a form that Python and the language share."""
    if isinstance(size := size_of(size), (int, sympy.Symbol)):
        return str(size)
    # As where attention pads its queries.
    if isinstance(size, functions.CeilToInt) and isinstance(size.args[0], functions.IntTrueDiv):
        count, unit = size.args[0].args
        if at_most(1, unit):
            return text_of(functions.FloorDiv(count + unit - 1, unit), is_extent)
    parts = [text_of(each, is_extent) for each in size.args]
    if size.is_Pow and size.exp.is_Integer and size.exp > 0:
        return f"({' * '.join(parts[:1] * int(size.exp))})"
    symbols = {sympy.Add: "+", sympy.Mul: "*", functions.FloorDiv: "//", functions.CleanDiv: "//"}
    if symbol := (symbols | dict.fromkeys([functions.Mod, functions.PythonMod, sympy.Mod], "%")).get(type(size)):
        return "(" + f" {symbol} ".join(parts) + ")"
    if (name := type(size).__name__.lower()) in ("max", "min") and not is_extent:
        return f"{name}({', '.join(parts)})"
    raise Unsupported


def at_most(a: Size, b: Size) -> bool:
    """Whether that is sure."""
    difference = b - a
    return difference >= 0 if isinstance(difference, int) else bool(sympy.expand(difference).is_nonnegative)


def quotient(a: Size, b: Size) -> Size | None:
    """If it is sure to be whole."""
    if isinstance(a, int) and isinstance(b, int):
        return None if b == 0 or a % b else a // b
    whole = sympy.cancel(sympy.sympify(a) / b)
    return size_of(whole) if whole.as_numer_denom()[1] == 1 else None


def product(sizes: Iterable[Size]) -> Size:
    return size_of(math.prod(sizes))


@dataclass(frozen=True)
class Atom:
    """An index, or another value that is not a sum."""

    text: str
    #: It lies between 0 and this, if that is known.
    count: Size | None = None


@dataclass(frozen=True)
class Index:
    """A sum of multiples of atoms. Its division undoes what a reshape has joined."""

    terms: dict[Atom, Size] = field(default_factory=dict)
    constant: Size = 0

    @staticmethod
    def of(text: str, count: Size | None = None) -> "Index":
        return Index({Atom(text, count): 1})

    @staticmethod
    def joined(digits: Sequence["Index"], radices: Sequence[Size]) -> "Index":
        whole = Index()
        for digit, radix in zip(digits, radices, strict=True):
            whole = whole * radix + digit
        return whole

    def __add__(self, other: "Index | Size") -> "Index":
        other = other if isinstance(other, Index) else Index({}, other)
        terms = {atom: self.terms.get(atom, 0) + other.terms.get(atom, 0) for atom in self.terms | other.terms}
        return Index(
            {atom: size_of(by) for atom, by in terms.items() if by != 0}, size_of(self.constant + other.constant)
        )

    def __sub__(self, other: "Index | Size") -> "Index":
        return self + other * -1

    def __mul__(self, by: Size) -> "Index":
        return Index({atom: each * by for atom, each in self.terms.items()}, self.constant * by) + 0

    def __str__(self) -> str:
        text = ""
        for atom, by in [*self.terms.items(), (None, self.constant)]:
            is_negative = isinstance(by, int) and by < 0
            magnitude = text_of(-by if is_negative else by)
            part = magnitude if atom is None else atom.text if magnitude == "1" else f"{atom.text} * {magnitude}"
            text += "" if by == 0 else f" {'-' if is_negative else '+'} {part}"
        return text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"

    def primary(self) -> str:
        return f"({self})" if " " in str(self) or "-" in str(self) else str(self)

    def bounds(self) -> tuple[Size, Size] | None:
        low = high = self.constant
        for atom, by in self.terms.items():
            if atom.count is None or not (at_most(0, by) or at_most(by, 0)):
                return None
            span = by * (atom.count - 1)
            low, high = (low, high + span) if at_most(0, by) else (low + span, high)
        return low, high

    def is_below(self, count: Size) -> bool:
        """And not negative."""
        bounds = self.bounds()
        return bounds is not None and at_most(0, bounds[0]) and at_most(bounds[1], count - 1)

    def __divmod__(self, divisor: Size) -> tuple["Index", "Index"]:
        shares = {atom: quotient(by, divisor) for atom, by in self.terms.items()}
        whole = Index({atom: by for atom, by in shares.items() if by is not None})
        if isinstance(self.constant, int) and isinstance(divisor, int):
            whole += self.constant // divisor
        else:
            whole += quotient(self.constant, divisor) or 0
        rest = self - whole * divisor
        if rest.is_below(divisor):
            return whole, rest
        # Of `6 * a + b` with b below 6, only `a` need be divided by 12.
        for by in rest.terms.values():
            if by not in (1, -1) and at_most(1, by) and (times := quotient(divisor, by)) is not None:
                high, low = divmod(rest, by)
                if low.terms.keys() <= rest.terms.keys():
                    above, below = divmod(high, times)
                    return whole + above, below * by + low
        bounds = rest.bounds()
        count = (
            bounds[1] // divisor + 1
            if bounds and at_most(0, bounds[0]) and isinstance(bounds[1] + divisor, int)
            else None
        )
        if bounds and count is None and at_most(0, bounds[0]):
            count = quotient(bounds[1] + 1, divisor)
        sides = rest.primary(), text_of(divisor)
        return whole + Index.of("({} // {})".format(*sides), count), Index.of("({} % {})".format(*sides), divisor)

    def factors(self, size: Size) -> tuple[Size, ...]:
        """The extents of the indices that it joins into all of a dimension, or else that dimension's own."""
        left, factors = dict(self.terms), list[Size]()
        while atom := next((atom for atom, by in left.items() if by == product(factors) and atom.count), None):
            factors.append(atom.count)
            del left[atom]
        is_whole = not left and self.constant == 0 and product(factors) == size and 1 not in factors
        return tuple(reversed(factors)) if is_whole else (size,) * (size != 1)

    def digits(self, radices: Sequence[Size]) -> list["Index"]:
        """The first is not reduced."""
        rest, digits = self, []
        for radix in reversed(radices[1:]):
            rest, digit = divmod(rest, radix)
            digits.append(digit)
        return [rest, *reversed(digits)][: len(radices)]
