"""MiniLM and quantized models, against ONNX Runtime."""

import importlib
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from onnxruntime.quantization import quantize_dynamic

import opwire
from tests.peers.test_importing_examples import blocks, execute
from tests.support.models import onnx_model
from tests.support.servers import COMMAND, environment

HEADING = "A model from Hugging Face"


def expected(path, feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


@pytest.fixture(scope="module")
def minilm():
    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except LocalEntryNotFoundError:
        pytest.skip("the model hub cannot be reached, and MiniLM is not in its cache")


@pytest.fixture(scope="module")
def saved(minilm, server):
    """The page's command, as it is written."""
    command, printed = blocks(HEADING, "text")[0].removeprefix("$ ").split("\n", 1)
    variables = environment(PATH=f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}", OPWIRE_URL=server.url)
    assert subprocess.check_output(command, shell=True, env=variables, text=True) == printed


@pytest.mark.usefixtures("saved")
def test_minilm_gives_tritonclient_the_vectors_of_a_padded_batch(minilm, server, tmp_path):
    (code,) = blocks(HEADING, "python")
    names = execute(code.replace("127.0.0.1:8000", server.url.removeprefix("http://")), tmp_path)
    real = names["feeds"]["attention_mask"] == 1
    assert len(set(real.sum(axis=1))) == 3
    np.testing.assert_allclose(names["tokens"][real], expected(minilm, names["feeds"])[real], atol=1e-5, strict=True)
    cat, kitten, stocks = names["vectors"] / np.linalg.norm(names["vectors"], axis=1, keepdims=True)
    assert cat @ kitten > 0.4 > 0.2 > cat @ stocks


@pytest.mark.usefixtures("saved")
def test_the_search_example_tells_the_order_of_words_with_minilm(minilm, client, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    search = importlib.import_module("search")
    monkeypatch.setattr(search, "BATCH", 2)
    tokenizer, documents = search.load_tokenizer(), ["The dog bit the man.", "Prices fell.", "The man bit the dog."]
    search.create(client, None)
    assert search.uses_transformer(client)
    assert search.add(client, tokenizer, documents, transformer=True) == 3

    def vector(text):
        ids = np.array([tokenizer.encode(text).ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = expected(minilm, feeds)[0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    found = search.find(client, tokenizer, documents[2], top=3, transformer=True)
    assert [line for _, line in found] == [documents[2], documents[0], documents[1]]
    for cosine, line in found:
        assert cosine == pytest.approx(vector(line) @ vector(documents[2]), abs=1e-5)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_model_from_quantize_dynamic(tmp_path, per_channel):
    rng = np.random.default_rng(0)
    table, head = rng.normal(1, size=(500, 16)).astype(np.float32), rng.normal(size=(16, 4)).astype(np.float32)
    body = "rows = Gather(table, ids) product = MatMul(rows, head) y = Concat<axis = -1>(rows, product)"
    onnx.save(onnx_model("(int64[N, M] ids) => (float[N, M, 20] y)", body, table=table, head=head), tmp_path / "f.onnx")
    quantize_dynamic(tmp_path / "f.onnx", path := tmp_path / "q.onnx", per_channel=per_channel)
    assert {"DequantizeLinear", "MatMulInteger"} <= {node.op_type for node in onnx.load(path).graph.node}
    feeds = {"ids": rng.integers(500, size=(7, 3))}
    result = opwire.run(opwire.from_onnx(path)["y"], feeds=feeds, backend="numpy")
    np.testing.assert_allclose(result, expected(path, feeds), rtol=1e-6, strict=True)


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (0, 1, 0.1), (1, 1.3, 0.1), (0.1, 0.7, 0.2), (0.9, 0, -0.3)])
def test_the_length_of_a_range_of_floats(bounds):
    model = onnx_model("(float a, float b, float c) => (float[N] y)", "y = Range(a, b, c)")
    feeds = {name: np.array(x, np.float32) for name, x in zip("abc", bounds, strict=True)}
    result = opwire.run(opwire.from_onnx(model)["y"], feeds=feeds, backend="numpy")
    np.testing.assert_allclose(result, expected(model.SerializeToString(), feeds), atol=1e-6, strict=True)
