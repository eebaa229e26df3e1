"""Each example, run as a user runs it and compared with a version that does not use opwire."""

import os
import re
import shutil
import socket
import subprocess
import sys
from itertools import permutations

import httpx
import networkx as nx
import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.testing import assert_allclose
from scipy import spatial, special, stats

from opwire import Cast, Client
from tests.examples.running import EXAMPLES, complaint, load, output, run

QUERY = "remove whitespace from a string"


class Recorder(httpx.HTTPTransport):
    """Notes the size of each request that it sends."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def handle_request(self, request):
        self.sizes.append(int(request.headers.get("content-length", 0)))
        return super().handle_request(request)


corpus, embeddings, karate, search, topics = map(load, ["corpus", "embeddings", "karate", "search", "topics"])


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def client(server, recorder):
    with Client(server.url, transport=recorder) as client:
        yield client


@pytest.fixture
def dead_url():
    with socket.socket() as unheard:  # bound, so that nothing else takes the port, but not listening
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@pytest.fixture(scope="module")
def model():
    try:
        return search.load_tokenizer(), search.load_table()
    except LocalEntryNotFoundError:
        pytest.skip(f"the model hub cannot be reached, and {search.MODEL} is not in its cache")


@pytest.fixture
def indexed(server, model):
    return output(run("search", "index", url=server.url))


@pytest.fixture(autouse=True)
def leave_nothing_stored(server):
    """Other tests share the server."""
    yield
    with Client(server.url) as client:
        for listing, delete in (client.graphs, client.delete_graph), (client.tensors, client.delete):
            for entry in listing():
                if entry["name"].startswith(("embeddings-", "search", "topics-")):
                    delete(entry["name"])


def test_the_paragraphs_are_many_and_distinct():
    paragraphs = corpus.read_paragraphs()
    assert len(set(paragraphs)) == len(paragraphs) > 500


@pytest.mark.parametrize("name", ["embeddings", "karate", "topics"])
def test_no_server_is_one_line(name, dead_url):
    assert f"no answer from {dead_url}" in complaint(run(name, url=dead_url))


def cosines_in_numpy(table, texts, query):
    vectors = np.array([table[tokens].mean(axis=0, dtype=np.float64) for tokens in [query, *texts]])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors[1:] @ vectors[0]


def test_search_prints_the_paragraphs_that_numpy_finds(server, model, indexed):
    tokenizer, table = model
    paragraphs = corpus.read_paragraphs()
    query, *texts = (search.tokenize(tokenizer, text) for text in [QUERY, *paragraphs])
    cosines = cosines_in_numpy(table, texts, query)
    best = np.argsort(-cosines)[:5]

    assert indexed == f"{len(paragraphs)} documents\n"
    lines = output(run("search", "find", QUERY, "--top", "5", url=server.url)).splitlines()
    for line, position in zip(lines, best, strict=True):
        cosine, start = line.removesuffix(" ...").split(maxsplit=1)
        assert float(cosine) == pytest.approx(cosines[position], abs=1e-3)
        assert paragraphs[position].startswith(start)
    assert sum("whitespace" in paragraphs[position] for position in best) >= 3


@pytest.mark.usefixtures("indexed")
def test_the_readme_adds_a_document_and_finds_it_with_curl(server, model):
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("curl or jq is not installed")
    (script,) = re.findall(r"```bash\n(.*?)```", (EXAMPLES / "README.md").read_text(), re.DOTALL)
    assert str(search.tokenize(model[0], "baking a loaf")) in script
    script = script.replace(".venv/bin/python", sys.executable).replace("http://127.0.0.1:8000", server.url)
    variables = os.environ | {"OPWIRE_URL": server.url}
    lines = subprocess.check_output(["sh", "-ec", script], cwd=EXAMPLES.parent, env=variables, text=True).splitlines()
    bread = "Sourdough bread needs flour, water and salt."
    assert lines[0] == f"{len(corpus.read_paragraphs()) + 1} documents"
    assert lines[1].endswith(bread)
    assert lines[2].rstrip() == bread


def test_search_appends_and_finds_in_one_small_request_each(client, recorder, model):
    tokenizer, table = model
    documents = ["A cat sat on the mat.", "Stock prices fell.", "Un café, s'il vous plaît ☕", "Dogs chase kittens."]
    search.create(client, table)
    recorder.sizes.clear()
    assert [search.add(client, tokenizer, part) for part in (documents[:1], documents[1:])] == [1, 4]
    cosines, lines = zip(*search.find(client, tokenizer, "pets", top=4), strict=True)

    query, *texts = (search.tokenize(tokenizer, text) for text in ["pets", *documents])
    expected = cosines_in_numpy(table, texts, query)
    assert list(lines) == [documents[position] for position in np.argsort(-expected)]
    assert_allclose(cosines, sorted(expected, reverse=True), atol=1e-6)
    assert len(recorder.sizes) == 3
    assert max(recorder.sizes) < 4000


def test_search_neither_pads_nor_truncates_nor_adds_tokens(model):
    tokenizer, _ = model
    assert [len(search.tokenize(tokenizer, "word " * count)) for count in (1, 1000)] == [1, 1000]


def test_search_refuses_a_text_with_no_tokens(model):
    with pytest.raises(SystemExit, match="no words"):
        search.tokenize(model[0], " ")


@pytest.mark.usefixtures("model")
def test_search_without_an_index_says_how_to_make_one(server):
    assert "search.py index" in complaint(run("search", "find", QUERY, url=server.url))


@pytest.mark.usefixtures("model")
def test_search_without_the_transformer_says_how_to_import_it(server):
    assert "opwire import minilm" in complaint(run("search", "index", "--transformer", url=server.url))


@pytest.mark.usefixtures("model")
def test_search_without_a_server_is_one_line(dead_url):
    assert f"no answer from {dead_url}" in complaint(run("search", "find", QUERY, url=dead_url))


def test_search_without_the_model_is_one_line(server, tmp_path):
    process = run("search", "index", url=server.url, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert f"cannot fetch {search.MODEL}" in complaint(process)


def test_four_processes_lower_the_loss_of_the_embeddings(server):
    printed = output(run("embeddings", "--epochs", "2", url=server.url))
    first, second = map(float, re.findall(r"loss (\S+)", printed))
    assert second < first < np.log(2)  # the loss of a model that knows nothing
    assert second < stats.entropy([1, embeddings.NOISE])  # and of one that knows only how much is noise
    assert re.findall(r"near (\w+):(?: \w+){6}\n", printed) == embeddings.PROBES


def adagrad_step_in_numpy(table, sums, batch):
    """Dense, with the gradient worked out by hand."""
    words, others = table[batch[:, :1]], table[batch[:, 1:]]
    chances = special.expit((words * others).sum(axis=2))
    is_neighbour = np.arange(others.shape[1]) == 0
    errors = (chances - is_neighbour)[:, :, None] / chances.size
    gradient = np.zeros_like(table)
    np.add.at(gradient, batch[:, 0], (errors * others).sum(axis=1))
    np.add.at(gradient, batch[:, 1:], errors * words)
    sums = sums + gradient**2
    loss = -np.log(np.where(is_neighbour, chances, 1 - chances)).mean()
    return loss, table - embeddings.LEARNING_RATE * gradient / np.sqrt(sums), sums


def test_an_embeddings_step_is_one_request_that_does_adagrad_in_place(server, client, recorder):
    rng = np.random.default_rng(1)
    embeddings.create(client, 50, rng)
    stored = [embeddings.TABLE, embeddings.SUMS]
    files = [server.store / f"{tensor.name}.safetensors" for tensor in stored]
    inodes = [file.stat().st_ino for file in files]
    table, sums = (client.run(Cast(tensor, "float64")) for tensor in stored)  # a download would pin the files

    recorder.sizes.clear()
    for batch in rng.integers(60, size=(3, 20, 2 + embeddings.NOISE)):  # some rows repeat, and some are never met
        loss, table, sums = adagrad_step_in_numpy(table, sums, batch)
        assert embeddings.train(client, batch) == pytest.approx(loss, rel=1e-5)
        assert [file.stat().st_ino for file in files] == inodes
    assert len(recorder.sizes) == 3
    assert_allclose(client.get(embeddings.TABLE), table, atol=1e-4)
    assert_allclose(client.get(embeddings.SUMS), sums, rtol=1e-3)


def test_an_embeddings_example_is_a_word_a_neighbour_in_its_paragraph_and_noise():
    paragraph_ids, word_ids = np.array([0, 0, 0, 0, 1, 1]), np.arange(6)
    examples = embeddings.draw_examples(paragraph_ids, word_ids, 6, np.random.default_rng(0))
    near = [(a, b) for a, b in permutations(range(6), 2) if abs(a - b) <= embeddings.WINDOW and a // 4 == b // 4]
    assert sorted((word, other - 6) for word, other in examples[:, :2]) == near
    assert set(examples[:, 2:].flat) <= set(range(6, 12))


def test_the_nearest_embeddings_are_those_that_scipy_finds(client):
    table = np.random.default_rng(0).normal(size=(40, 8))
    client.put(embeddings.TABLE, table)
    expected = np.argsort(spatial.distance.cdist(table[[3, 7]], table[:20], "cosine"))[:, 1:5]
    assert embeddings.nearest(client, [3, 7], num_words=20, top=4).tolist() == expected.tolist()


def test_topics_prints_a_rising_bound_and_distinct_topics(server):
    printed = output(run("topics", url=server.url))
    bounds = [float(bound) for bound in re.findall(r"bound per word (\S+)", printed)]
    assert bounds == sorted(bounds)
    assert bounds[-1] > bounds[0] + 1

    found = [frozenset(words.split()) for words in re.findall(r"topic \d+: (.+)", printed)]
    assert len(set(found)) == 8
    assert any({"class", "method"} <= words for words in found)


def lda_step_in_scipy(paragraph_ids, word_ids, mixes, words):
    """The textbook's form: a word at a time, with the bound as expected log joint plus entropy."""
    log_mixes = special.digamma(mixes) - special.digamma(mixes.sum(axis=1, keepdims=True))
    log_words = special.digamma(words) - special.digamma(words.sum(axis=0))
    new_mixes, new_words = np.full_like(mixes, topics.MIX_PRIOR), np.full_like(words, topics.WORD_PRIOR)
    bound = 0
    for paragraph, word in zip(paragraph_ids, word_ids, strict=True):
        log_joint = log_mixes[paragraph] + log_words[word]
        shares = special.softmax(log_joint)
        new_mixes[paragraph] += shares
        new_words[word] += shares
        bound += shares @ log_joint + special.entr(shares).sum()
    for rows, logs, prior in [(mixes, log_mixes, topics.MIX_PRIOR), (words.T, log_words.T, topics.WORD_PRIOR)]:
        for row, log_p in zip(rows, logs, strict=True):
            log_beta = len(row) * special.gammaln(prior) - special.gammaln(len(row) * prior)
            bound += (prior - 1) * log_p.sum() - log_beta + stats.dirichlet.entropy(row)
    return bound / len(word_ids), new_mixes, new_words


def test_a_topics_step_matches_scipy(client):
    vocabulary, paragraph_ids, word_ids = corpus.read_words()
    rng = np.random.default_rng(1)
    mixes, words = rng.uniform(0.1, 5, (paragraph_ids.max() + 1, 3)), rng.uniform(0.1, 5, (len(vocabulary), 3))

    step = topics.build_step(paragraph_ids, word_ids, 3)
    results = client.run(list(step.values()), feeds={"mixes": mixes, "topics": words})
    for result, expected in zip(results, lda_step_in_scipy(paragraph_ids, word_ids, mixes, words), strict=True):
        assert_allclose(result, expected, rtol=1e-10)


def test_a_topics_step_is_one_request_without_the_text(client, recorder):
    _, paragraph_ids, word_ids = corpus.read_words()
    topics.fit(client, paragraph_ids, word_ids, num_topics=3, steps=4)
    _, *steps = recorder.sizes
    assert len(steps) == 4
    assert max(steps) < word_ids.nbytes


def test_karate_learns_the_split(server):
    printed = output(run("karate", url=server.url))
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    right = [int(count) for count in re.findall(r"right: (\d+) of 32", printed)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.05
    assert right[0] < 24
    assert right[-1] >= 30


def test_a_karate_step_matches_dense_backpropagation(client):
    adjacency = nx.to_numpy_array(nx.karate_club_graph(), weight=None) + np.eye(34)
    spread = adjacency / np.sqrt(np.outer(adjacency.sum(axis=0), adjacency.sum(axis=0)))
    rng = np.random.default_rng(1)
    w1, w2 = rng.normal(size=(34, karate.HIDDEN)), rng.normal(size=karate.HIDDEN)

    hidden = np.maximum(spread @ w1, 0)
    scores = spread @ hidden @ w2
    instructor, president = special.expit(scores[[0, 33]])
    loss = -(np.log(1 - instructor) + np.log(president)) / 2
    back = (instructor * spread[0] + (president - 1) * spread[33]) / 2
    d_w1, d_w2 = spread @ (np.outer(back, w2) * (hidden > 0)), back @ hidden
    step = [loss, scores, w1 - karate.LEARNING_RATE * d_w1, w2 - karate.LEARNING_RATE * d_w2]

    for result, expected in zip(client.run(karate.build_step(), feeds={"w1": w1, "w2": w2}), step, strict=True):
        assert_allclose(result, expected, atol=1e-12)


def test_a_karate_step_is_one_request(client, recorder):
    karate.train(client, steps=4)
    assert len(recorder.sizes) == 4
