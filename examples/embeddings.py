"""Train word embeddings on Python's help pages, from four processes that share one table on the server.

The model is skip-gram with negative sampling (Mikolov et al., 2013), and the optimiser is sparse Adagrad (Duchi, Hazan
and Singer, 2011). A step is one request that sends only row numbers. It is also one transaction over the table and
Adagrad's sums, so the processes need no locks of their own, and none loses another's update.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from corpus import read_words

from opwire import (
    Client,
    Gather,
    Matmul,
    OpwireError,
    Placeholder,
    ReduceMean,
    ReduceSum,
    ScatterAdd,
    ScatterSub,
    Softplus,
    Sqrt,
    Stored,
    TopK,
    Unique,
    grad,
)

PROCESSES, BATCH, LEARNING_RATE = 4, 1024, 0.1
DIMENSIONS, WINDOW, NOISE = 32, 2, 4  # NOISE random words are set against each true neighbour
PROBES = ["class", "exception", "integer", "loop", "uppercase"]

TABLE = Stored("embeddings-table")  # a row for each word, and then a row for each word as a neighbour
SUMS = Stored("embeddings-sums")  # of the squared gradients of each element of the table
STEP = "embeddings-step"


def create(client: Client, num_words: int, rng: np.random.Generator) -> None:
    """Store both tensors, and save the graph of a step."""
    shape = (2 * num_words, DIMENSIONS)
    table = client.put(TABLE, rng.normal(0, 0.1, shape).astype(np.float32))
    sums = client.put(SUMS, np.full(shape, 1e-10, np.float32))  # not 0, since a step divides by their roots

    batch = Placeholder("batch", "int64", (None, 2 + NOISE))
    ids, places = Unique(batch)  # Adagrad squares a row's whole gradient, however often the batch has that row
    rows = Gather(table, ids)
    words = Gather(rows, Gather(places, [0], axis=1))
    others = Gather(rows, Gather(places, range(1, 2 + NOISE), axis=1))
    scores = ReduceSum(words * others, axes=[2])
    loss = ReduceMean(Softplus(scores * ([-1] + [1] * NOISE)))  # logistic: only the first is a true neighbour
    (d_rows,) = grad(loss, [rows])  # the gradient of the table itself would be dense

    # Each scatter goes into its own first input, so the server writes only these rows. The gather reads through it.
    new_sums = ScatterAdd(sums, ids, d_rows * d_rows)
    new_table = ScatterSub(table, ids, LEARNING_RATE * d_rows / Sqrt(Gather(new_sums, ids)))
    client.put_graph(STEP, {"loss": loss, "table": new_table, "sums": new_sums}, into={"table": table, "sums": sums})


def draw_examples(
    paragraph_ids: np.ndarray, word_ids: np.ndarray, num_words: int, rng: np.random.Generator
) -> np.ndarray:
    """In random order, the table's rows for a word of the text, for one of its neighbours, and for the noise."""
    pairs = []
    for gap in range(1, WINDOW + 1):
        near = np.stack([word_ids[:-gap], word_ids[gap:]], axis=1)[paragraph_ids[:-gap] == paragraph_ids[gap:]]
        pairs += [near, near[:, ::-1]]
    words, neighbours = rng.permutation(np.concatenate(pairs)).T
    noise = rng.choice(word_ids, (len(words), NOISE))
    return np.column_stack([words, num_words + neighbours, num_words + noise])


def train(client: Client, examples: np.ndarray) -> float:
    """Take a step for each batch, and return their mean loss."""
    batches = (examples[first : first + BATCH] for first in range(0, len(examples), BATCH))
    return np.mean([client.run_graph(STEP, {"batch": batch})["loss"] for batch in batches])


def work(examples: np.ndarray) -> float:
    with Client() as client:
        return train(client, examples)


def nearest(client: Client, ids: list[int], num_words: int, top: int) -> np.ndarray:
    """For each of these words, the `top` others with the greatest cosine."""
    vectors = Gather(TABLE, np.arange(num_words))
    units = vectors / Sqrt(ReduceSum(vectors * vectors, axes=[1], keep_dims=True))
    _, found = client.run(TopK(Matmul(Gather(units, ids), units, transpose_y=True), k=1 + top))
    return found[:, 1:]  # a word is nearest to itself


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5, help="how many passes to make over the text (default: 5)")
    args = parser.parse_args()

    vocabulary, paragraph_ids, word_ids = read_words()
    rng = np.random.default_rng(0)
    with Client() as client, ProcessPoolExecutor(PROCESSES) as pool:
        create(client, len(vocabulary), rng)
        for epoch in range(1, args.epochs + 1):
            shares = np.array_split(draw_examples(paragraph_ids, word_ids, len(vocabulary), rng), PROCESSES)
            print(f"epoch {epoch}  loss {np.mean(list(pool.map(work, shares))):.4f}")

        found = nearest(client, [vocabulary.index(word) for word in PROBES], len(vocabulary), top=6)
    for word, ids in zip(PROBES, found, strict=True):
        print(f"near {word}:", *(vocabulary[i] for i in ids))


if __name__ == "__main__":
    try:
        main()
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
