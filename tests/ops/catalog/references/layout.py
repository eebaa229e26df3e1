import numpy as np

import opwire as ow
from tests.support.references import Call, Reference


def on_a_block(*arguments):
    """Samples of one tensor of shape [2, 1, 3], with each of these as the second field."""
    return lambda random: (Call(random.normal(size=(2, 1, 3)), each) for each in arguments)


def joined(random):
    for shape, count, axis in ((), 3, 0), ((3,), 1, -1), ((2, 3), 2, 1), ((2, 0), 2, 0):
        yield Call(inputs=[random.normal(size=shape) for _ in range(count)], axis=axis)


def drawn(*cases):
    """Samples of one tensor. Each case has its shape, and then the other fields, of which lists become arrays."""

    def samples(random):
        for shape, *rest in cases:
            yield Call(random.normal(size=shape), *(np.array(x, int) if isinstance(x, list) else x for x in rest))

    return samples


def padded(random):
    yield Call(random.normal(size=(2, 3)), np.array([[1, 0], [2, 3]]), random.normal(size=()))
    yield Call(random.normal(size=(0, 2)), np.array([[1, 1], [0, 1]]), random.normal(size=()))
    yield Call(random.normal(size=3), np.array([[0, 2]]))
    yield Call(random.normal(size=3), np.array([[1, 2]]), random.normal(size=()), mode=1)
    yield from (Call(random.normal(size=(3, 2)), np.array([[2, 1], [1, 1]]), mode=mode) for mode in (1, 2))


def pad(x, paddings, value=0, mode=0):
    return (
        np.pad(x, paddings, [None, "reflect", "symmetric"][mode])
        if mode
        else np.pad(x, paddings, constant_values=value)
    )


def torch_pad(torch, x, paddings, value=0, mode=0):
    sources = pad(np.arange(x.numel()).reshape(x.shape), paddings.numpy(), -1, mode)
    return torch.cat([x.ravel(), torch.as_tensor(value, dtype=x.dtype).reshape(1)])[torch.tensor(sources)]


def reverse_sequence(x, lengths, seq_axis, batch_axis):
    result = x.copy()
    for sequence, length in zip(np.moveaxis(result, (batch_axis, seq_axis), (0, 1)), lengths, strict=True):
        sequence[:length] = np.flip(sequence[:length], 0).copy()
    return result


def torch_reordered(function):
    """The op in PyTorch: an index by what the NumPy `function` does to the positions of the values."""

    def reordered(torch, x, *rest):
        rest = [each.numpy() if torch.is_tensor(each) else each for each in rest]
        return x.ravel()[torch.tensor(function(np.arange(x.numel()).reshape(x.shape), *rest))]

    return reordered


def mirror_pad(x, paddings, symmetric):
    return np.pad(np.atleast_1d(x), paddings, "symmetric" if symmetric else "reflect")


def roll(x, shifts, axes):
    return np.roll(x, shifts, axes or None)


def several(**choices):
    """Samples of lists of tensors of different shapes, with each value of one argument."""
    ((name, values),) = choices.items()

    def samples(random):
        for shapes in [(3,)], [(2,), (3,)], [(2, 2), (), (3,)], [(2,), (0,)]:
            yield from (Call(inputs=[random.normal(size=s) for s in shapes], **{name: value}) for value in values)

    return samples


REFERENCES = [
    Reference(ow.Reshape, np.reshape, on_a_block([6], [3, -1]), refuses_empty=True),
    Reference(ow.Squeeze, lambda x, axes: x.squeeze(axes or None), on_a_block((), (-2,))),
    Reference(ow.ExpandDims, np.expand_dims, on_a_block(0, (1, -1))),
    Reference(ow.Permute, lambda x, axes: x.transpose(axes or None), on_a_block((), (1, -1, 0))),
    Reference(ow.BroadcastTo, np.broadcast_to, on_a_block([2, 2, 3], [2, 2, 1, 3])),
    Reference(ow.Concat, lambda inputs, axis: np.concatenate(list(map(np.atleast_1d, inputs)), axis), joined),
    Reference(
        ow.Stack,
        lambda inputs, axis: np.stack(inputs, axis),
        joined,
        torch=lambda torch, inputs, axis: torch.stack(inputs, axis),
    ),
    Reference(
        ow.Unstack,
        lambda x, axis: np.unstack(x, axis=axis),
        on_a_block(0, 1, -1),
        torch=lambda torch, x, axis: x.unbind(axis),
    ),
    Reference(
        ow.Transpose,
        lambda x, axes: x.transpose(axes or None),
        on_a_block((), (1, -1, 0)),
        torch=lambda torch, x, axes: x.permute(axes or (2, 1, 0)),
    ),
    Reference(
        ow.Split,
        np.split,
        drawn(((6,), 3, 0), ((2, 4), 2, -1), ((2, 0), 3, 1), ((3, 2), 1, 0)),
        torch=lambda torch, x, num, axis: x.tensor_split(num, axis),
    ),
    Reference(
        ow.SplitV,
        lambda x, sizes, axis: np.split(x, sizes.cumsum()[:-1], axis),
        drawn(((6,), [1, 0, 5], 0), ((2, 4), [3, -1], -1), ((3, 2), [3], 0)),
        torch=lambda torch, x, sizes, axis: x.tensor_split(sizes.cumsum(0)[:-1], axis),
    ),
    Reference(
        ow.Flatten,
        lambda inputs, order: np.concatenate([x.ravel(chr(order).upper()) for x in inputs]),
        several(order=[99, 102]),
        torch=lambda torch, inputs, order: torch.cat([(x if order == 99 else x.t()).ravel() for x in inputs]),
    ),
    Reference(
        ow.MeshGrid,
        lambda inputs, cartesian: np.meshgrid(*inputs, indexing="xy" if cartesian else "ij"),
        several(cartesian=[0, 1]),
        torch=lambda torch, inputs, cartesian: torch.meshgrid(
            [x.ravel() for x in inputs], indexing="xy" if cartesian else "ij"
        ),
    ),
    Reference(
        ow.Tile,
        np.tile,
        drawn(((3,), [2]), ((2, 1, 2), [2, 3, 1]), ((2, 2), [0, 2]), ((), [])),
        torch=lambda torch, x, multiples: x.tile(multiples.tolist()),
    ),
    Reference(
        ow.Repeat,
        np.repeat,
        drawn(((3,), [2, 0, 3], 0), ((2, 3), [2], -1), ((2, 2), 3, 0), ((0, 2), [], 0)),
        torch=lambda torch, x, repeats, axis: x.repeat_interleave(repeats, axis),
    ),
    Reference(ow.Pad, pad, padded, torch=torch_pad),
    Reference(
        ow.MirrorPad,
        mirror_pad,
        drawn(((3,), [2, 1], 0), ((2, 3), [[2, 1], [3, 0]], 1), ((2, 3), [[1, 1], [2, 2]], 0), ((), [1, 1], 1)),
        torch=torch_reordered(mirror_pad),
        refuses_empty=True,
    ),
    Reference(ow.Reverse, np.flip, on_a_block((), (0,), (-1, 0)), torch=lambda torch, x, axes: x.flip(axes)),
    Reference(
        ow.ReverseSequence,
        reverse_sequence,
        drawn(((3, 4), [0, 4, 2], 1, 0), ((3, 2, 2), [3, 2], 0, -1), ((2, 0), [0, 0], 1, 0)),
        torch=torch_reordered(reverse_sequence),
    ),
    Reference(
        ow.Roll,
        roll,
        drawn(((5,), -7, ()), ((2, 3), 2, ()), ((2, 3), [4, 1], (1, 0)), ((3, 4), 1, (0, -1)), ((4,), [1, 2], (0, 0))),
        torch=torch_reordered(roll),
    ),
]
