import numpy as np

import opwire as ow
from tests.support.references import Call, Reference


def on_a_block(*arguments):
    """Samples of one tensor of shape [2, 1, 3], with each of these as the second field."""
    return lambda random: (Call(random.normal(size=(2, 1, 3)), each) for each in arguments)


def joined(random):
    for shape, count, axis in ((), 3, 0), ((3,), 1, -1), ((2, 3), 2, 1), ((2, 0), 2, 0):
        yield Call(inputs=[random.normal(size=shape) for _ in range(count)], axis=axis)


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
]
