"""Einstein summation: reading an equation, choosing the order of its products, and computing them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, count, islice
from typing import NamedTuple

import numpy as np

from opwire_ops.catalog.matmul import product_in_blocks
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, show
from opwire_ops.core.spec import Dim, Shape, text

_MAX_OPERANDS = 32  # choosing the order of the products takes time that grows with the cube of their number


def unused_letters(equation: str = "") -> Iterator[str]:
    return (letter for letter in map(chr, count()) if letter.isalpha() and letter not in equation)


class Product(NamedTuple):
    """One step of a summation. It removes two tensors from the list, and appends their product."""

    left: int
    right: int
    kept: frozenset[str]  # the labels of the product
    multiplications: int


class Equation:
    """An equation for inputs of given shapes, with a letter for every axis: those of an ellipsis too."""

    def __init__(self, equation: str, shapes: Sequence[Shape]) -> None:
        terms, output = _parse(equation, len(shapes))
        extras = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes, strict=True)]
        for at, (term, extra) in enumerate(zip(terms, extras, strict=True)):
            if extra < 0 or (extra and "..." not in term):
                raise ShapeMismatch(f"inputs[{at}] has shape {text(shapes[at])}, which does not fit {show(term)}")
        batch = "".join(islice(unused_letters(equation), max(extras)))
        if batch and "..." not in output:
            raise InvalidArgument(f"equation {show(equation)} needs '...' after '->', for the axes that '...' covers")
        self.terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, extras, strict=True)]
        self.output = output.replace("...", batch)
        self._shapes = shapes
        self.sizes = {label: self._size(label, "..." if label in batch else label) for label in self._labels()}

    def _labels(self) -> Iterable[str]:
        return dict.fromkeys("".join(self.terms))

    def _size(self, label: str, written: str) -> Dim:
        """A label has one size within an input. Between inputs, a size of 1 broadcasts."""
        found: dict[Dim, int] = {}  # the first input that has each size
        for at, (term, shape) in enumerate(zip(self.terms, self._shapes, strict=True)):
            if label in term:
                sizes = {size for each, size in zip(term, shape, strict=True) if each == label and size is not None}
                if len(sizes) > 1:
                    raise ShapeMismatch(f"inputs[{at}] has shape {text(shape)}, expected one size for '{written}'")
                found.setdefault(sizes.pop() if sizes else None, at)
        known = [size for size in found if size not in (1, None)]
        if len(known) > 1:
            first, second = (f"{size} in inputs[{found[size]}]" for size in known[:2])
            raise ShapeMismatch(f"'{written}' has size {first} but {second}")
        return known[0] if known else None if None in found else 1

    def elements(self, labels: Iterable[str]) -> int:
        """The size of a tensor with these labels. An open axis counts as one."""
        return math.prod(1 if (size := self.sizes[label]) is None else size for label in labels)

    def _needed_labels(self) -> list[frozenset[str]]:
        """The labels of each input, less those of size 1 and those that it can sum over by itself."""
        present = [
            {label for label, size in zip(term, shape, strict=True) if size != 1}
            for term, shape in zip(self.terms, self._shapes, strict=True)
        ]
        uses = Counter(label for labels in (*present, self.output) for label in labels)
        return [frozenset(label for label in labels if uses[label] > 1) for labels in present]

    def products(self) -> list[Product]:
        """A greedy order: of the pairs that share a label, always the one whose product frees the most memory."""
        tensors, products = self._needed_labels(), []
        while len(tensors) > 1:
            check_deadline()
            uses = Counter(label for labels in (*tensors, self.output) for label in labels)
            choices = []
            for (i, left), (j, right) in combinations(enumerate(tensors), 2):
                kept = (left | right) - {label for label in left & right if uses[label] == 2}
                growth = self.elements(kept) - self.elements(left) - self.elements(right)
                choices.append((left.isdisjoint(right), growth, self.elements(left | right), i, j, kept))
            *_, multiplications, i, j, kept = min(choices)
            products.append(Product(i, j, kept, multiplications))
            del tensors[j], tensors[i]
            tensors.append(kept)
        return products

    def evaluate(self, inputs: Sequence[Array], dtype: str) -> Array:
        """The result in `dtype`, without its axes of size 1. No input may be empty."""
        tensors = [
            _reduced(_Labelled(x.astype(dtype, copy=False), term), needed)
            for x, term, needed in zip(inputs, self.terms, self._needed_labels(), strict=True)
        ]
        for product in self.products():
            check_deadline()
            right, left = tensors.pop(product.right), tensors.pop(product.left)
            tensors.append(self._multiplied(left, right, product.kept))
        return tensors[0].in_order([label for label in self.output if label in tensors[0].labels])

    def _multiplied(self, left: "_Labelled", right: "_Labelled", kept: frozenset[str]) -> "_Labelled":
        shared = [label for label in left.labels if label in right.labels]
        batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
        rows, columns = ([label for label in x.labels if label not in shared] for x in (left, right))
        a = left.in_order(batch + rows + inner).reshape([*map(self.elements, (batch, rows, inner))])
        b = right.in_order(batch + inner + columns).reshape([*map(self.elements, (batch, inner, columns))])
        labels = "".join(batch + rows + columns)
        return _Labelled((product_in_blocks(a, b) if inner else a * b).reshape([*map(self.elements, labels)]), labels)


class _Labelled(NamedTuple):
    """An array with a letter for each axis."""

    values: Array
    labels: str

    def in_order(self, labels: Sequence[str]) -> Array:
        return self.values.transpose([self.labels.index(label) for label in labels])


def _reduced(x: _Labelled, needed: frozenset[str]) -> _Labelled:
    """The diagonal of `x` along each repeated label, summed over the labels that are not needed."""
    kept = "".join(label for label in dict.fromkeys(x.labels) if label in needed)
    return _Labelled(
        np.asarray(np.einsum(x.values, [*map(x.labels.index, x.labels)], [*map(x.labels.index, kept)])), kept
    )


def _parse(equation: str, inputs: int) -> tuple[list[str], str]:
    """The term of each input, and that of the output."""
    if inputs > _MAX_OPERANDS:
        raise InvalidArgument(f"got {inputs} inputs, expected at most {_MAX_OPERANDS}")
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    for term in (*terms, output):
        if not all(map(str.isalpha, term.replace("...", "", 1))):
            raise InvalidArgument(f"equation has the term {show(term)}, expected letters and at most one '...'")
    if len(terms) != inputs:
        raise InvalidArgument(f"equation {show(equation)} has {len(terms)} term(s), but there are {inputs} input(s)")
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        return terms, "..." + "".join(sorted(label for label in uses if uses[label] == 1))
    for label in filter(str.isalpha, output):
        if output.count(label) > 1 or label not in uses:
            problem = "twice" if label in uses else "but in no input"
            raise InvalidArgument(f"equation {show(equation)} has '{label}' in its output {problem}")
    return terms, output
