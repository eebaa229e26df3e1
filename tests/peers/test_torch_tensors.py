"""PyTorch's tensors as inputs, feeds and stored data."""

import numpy as np
import pytest
import torch

import opwire as ow

VALUES = torch.arange(6.0).reshape(2, 3) / 4
TENSORS = {
    "parameter": torch.nn.Parameter(VALUES),
    "result": torch.nn.Parameter(VALUES) * 2,
    "bfloat16": VALUES.bfloat16(),
    "strided bfloat16 parameter": torch.nn.Parameter(VALUES.bfloat16()).T[::2],
    "bfloat16 scalar": VALUES.bfloat16()[1, 1],
}


@pytest.mark.parametrize("tensor", TENSORS.values(), ids=TENSORS)
def test_a_tensor_gives_its_values_wherever_data_goes(client, tensor):
    dtype = str(tensor.dtype).removeprefix("torch.")
    x = ow.Placeholder("x", dtype, tensor.shape)
    client.put_graph("torch", {"y": ow.Relu(x)})
    results = [client.get(client.put("torch", tensor)), client.run_graph("torch", {x: tensor})["y"]]
    for run in ow.run, client.run:
        results += [run(ow.Relu(tensor)), run(ow.Relu(x), feeds={x: tensor})]
        results += [run(ow.grad(ow.Multiply(tensor, tensor), tensor) / 2), run(tensor + ow.ZerosLike(tensor))]
    for result in results:
        assert (result.dtype.name, result.astype(np.float64).tolist()) == (dtype, tensor.tolist())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("change", [torch.Tensor.to_sparse, lambda tensor: tensor.to("meta")])
def test_a_tensor_that_is_not_dense_in_host_memory_is_refused(dtype, change):
    with pytest.raises(ow.DtypeMismatch, match="NumPy cannot read this Tensor"):
        ow.run(ow.Neg(change(VALUES.to(dtype))))
