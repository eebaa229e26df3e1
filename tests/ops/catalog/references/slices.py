import opwire as ow
from tests.support.references import Call, Reference


def blocks(random):
    for shape, begin, size in ((), [], []), ((5,), [1], [3]), ((3, 4), [1, 0], [-1, 2]), ((2, 3), [2, 1], [-1, 1]):
        yield Call(random.normal(size=shape), begin, size)


def block(x, begin, size):
    return x[tuple(slice(at, None if count < 0 else at + count) for at, count in zip(begin, size, strict=True))]


def strided(random):
    yield Call(random.normal(size=()), [], [], [])
    yield Call(random.normal(size=7), [-9], [9], [3])
    yield Call(random.normal(size=(3, 4, 2)), [1, -1], [3, 0], [1, -2])
    yield Call(random.normal(size=(3, 2)), [2, 0], [1, 2], [1, 1])


def every_stride(x, begin, end, strides):
    return x[tuple(map(slice, begin, end, strides))]


def torch_strides(torch, x, begin, end, strides):
    """PyTorch's slices have no negative steps, so this selects by position."""
    for axis, part in enumerate(map(slice, begin, end, strides)):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[part], dtype=torch.int64))
    return x


REFERENCES = [
    Reference(ow.Slice, block, blocks, torch=lambda torch, *fields: block(*fields), refuses_empty=True),
    Reference(ow.StridedSlice, every_stride, strided, torch=torch_strides),
]
