"""Search Python's help pages by meaning, with the word embeddings of all-MiniLM-L6-v2.

A text's vector is the pooled vectors of its tokens. The server keeps the embeddings and the index, so a client needs
only the tokenizer, and a query is one small call to a saved graph.

With `index --transformer`, a text's vector comes from the whole model instead, which `opwire import` has saved.
"""

import argparse
import logging
import sys
import textwrap

import numpy as np
from corpus import read_paragraphs
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import CompiledTokenizer, Tokenizer

from opwire import (
    Client,
    Concat,
    ExpandDims,
    Gather,
    GatherNd,
    NotFound,
    Op,
    OpwireError,
    Placeholder,
    ReduceSum,
    Sqrt,
    Stored,
    Tensor,
    TopK,
    UnsortedSegmentSqrtN,
    ZerosLike,
)

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TRANSFORMER = "minilm"  # the name that it was imported under
DIMENSIONS = 384
MAX_TOKENS, BATCH = 256, 16  # of a text that the transformer reads, and of texts in one call
WIDTH = 110  # of the line that shows a document

TABLE = Stored("search-table")  # a vector for each token
VECTORS = Stored("search-vectors")  # a unit vector for each document
LINES = Stored("search-lines")  # the start of each document, as code points


def load_tokenizer() -> CompiledTokenizer:
    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenizer.padding = tokenizer.truncation = None  # segments can have any length
    return tokenizer.compile()


def load_table() -> np.ndarray:
    """The model's vector for each token. The transformer's layers are not used."""
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), framework="numpy") as weights:
        return weights.get_tensor("embeddings.word_embeddings.weight")


def tokenize(tokenizer: CompiledTokenizer, text: str) -> list[int]:
    if not (tokens := tokenizer.encode(text, add_special_tokens=False).ids):
        sys.exit(f"{text!r} has no words")
    return tokens


def embed(tokens: Tensor | np.ndarray, owners: Tensor | np.ndarray, count: int) -> Op:
    """A unit vector for each of `count` texts, given their tokens and the text that each token is from."""
    # The server fuses these two, and pools straight from the table without copying the rows out.
    rows = GatherNd(TABLE, ExpandDims(tokens, -1))
    pooled = UnsortedSegmentSqrtN(rows, owners, num_segments=count)

    return pooled / Sqrt(ReduceSum(pooled * pooled, axes=[1], keep_dims=True))


def embed_in_context(client: Client, tokenizer: CompiledTokenizer, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the mean of what the transformer makes of its tokens."""
    start, end = map(tokenizer.token_to_id, ["[CLS]", "[SEP]"])
    rows = [[start, *tokenize(tokenizer, text)[: MAX_TOKENS - 2], end] for text in texts]
    totals = []
    for batch in (rows[first : first + BATCH] for first in range(0, len(rows), BATCH)):
        longest = max(map(len, batch))
        ids = np.array([row + [0] * (longest - len(row)) for row in batch])
        mask = np.array([np.arange(longest) < len(row) for row in batch], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = client.run_graph(TRANSFORMER, feeds)["last_hidden_state"]
        totals += list(states.sum(axis=1, where=mask[:, :, None] == 1))
    return totals / np.linalg.norm(totals, axis=1, keepdims=True)


def create(client: Client, table: np.ndarray | None) -> None:
    """Store an empty index, and save the graph that searches it. Without a table, that takes a query's vector."""
    if table is None:
        query = Placeholder("vector", "float32", (DIMENSIONS,))
    else:
        client.put(TABLE, table)
        tokens = Placeholder("tokens", "int64", (None,))
        query = Gather(embed(tokens, ZerosLike(tokens), count=1), 0)
    client.put(VECTORS, np.empty((0, DIMENSIONS), np.float32))
    client.put(LINES, np.empty((0, WIDTH), np.uint32))

    cosines, positions = TopK(VECTORS @ query, k=Placeholder("top", "int64", ()))
    client.put_graph("search", {"cosines": cosines, "lines": Gather(LINES, positions)})


def uses_transformer(client: Client) -> bool:
    return any(graph["name"] == "search" and "vector" in graph["inputs"] for graph in client.graphs())


def add(client: Client, tokenizer: CompiledTokenizer, documents: list[str], transformer: bool = False) -> int:
    """Append to the index, and return its size. A request is a transaction, so no search sees half of this."""
    if transformer:
        vectors = embed_in_context(client, tokenizer, documents)
    else:
        texts = [tokenize(tokenizer, document) for document in documents]
        owners = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
        vectors = embed(np.concatenate(texts), owners, len(texts))

    starts = (textwrap.shorten(document, WIDTH - 1, placeholder=" ...") for document in documents)
    lines = np.array([start.ljust(WIDTH - 1) + "\n" for start in starts])[:, None].view(np.uint32)

    index, _ = client.run([Concat(VECTORS, vectors, axis=0), Concat(LINES, lines, axis=0)], into=[VECTORS, LINES])
    return index.shape[0]


def find(
    client: Client, tokenizer: CompiledTokenizer, query: str, top: int, transformer: bool = False
) -> list[tuple[float, str]]:
    """The cosine and the start of each of the `top` documents that are nearest to the query."""
    if transformer:
        feeds = {"vector": embed_in_context(client, tokenizer, [query])[0]}
    else:
        feeds = {"tokens": tokenize(tokenizer, query)}
    found = client.run_graph("search", feeds | {"top": top})
    lines = ("".join(map(chr, line)).rstrip() for line in found["lines"])
    return list(zip(found["cosines"], lines, strict=True))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    indexing = commands.add_parser("index", help="start a new index, of the help pages")
    indexing.add_argument("--transformer", action="store_true", help=f"use the saved graph {TRANSFORMER}")
    commands.add_parser("add", help="append documents to the index").add_argument("documents", nargs="+")
    finding = commands.add_parser("find", help="show the documents that are nearest to a query")
    finding.add_argument("query", help='for example, "remove whitespace from a string"')
    finding.add_argument("--top", type=int, default=3, help="how many documents to show (default: 3)")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it warns at every retry
    try:
        tokenizer = load_tokenizer()
        table = load_table() if args.command == "index" and not args.transformer else None
    except OSError as error:
        sys.exit(f"cannot fetch {MODEL}: {str(error).splitlines()[0]}")

    with Client() as client:
        if args.command == "find":
            for cosine, line in find(client, tokenizer, args.query, args.top, uses_transformer(client)):
                print(f"{cosine:.3f}  {line}")
        elif args.command == "add":
            print(add(client, tokenizer, args.documents, uses_transformer(client)), "documents")
        elif args.transformer and TRANSFORMER not in (graph["name"] for graph in client.graphs()):
            sys.exit(f"the server has no graph {TRANSFORMER}: run `opwire import {TRANSFORMER} model.onnx` first")
        else:
            create(client, table)
            print(add(client, tokenizer, read_paragraphs(), args.transformer), "documents")


if __name__ == "__main__":
    try:
        main()
    except NotFound:
        sys.exit("the server has no index: run `search.py index` first")
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
