"""Search Python's help pages by meaning, with the word embeddings of all-MiniLM-L6-v2.

A text's vector is the pooled vectors of its tokens. One request embeds every paragraph, scores it and picks the best.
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

from opwire import Client, GatherNd, Op, OpwireError, ReduceSum, Sqrt, TopK, UnsortedSegmentSqrtN

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def load_model() -> tuple[CompiledTokenizer, np.ndarray]:
    """The model's tokenizer, and its table of one vector for each token. The transformer's layers are not used."""
    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenizer.padding = tokenizer.truncation = None  # segments can have any length
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), framework="numpy") as weights:
        return tokenizer.compile(), weights.get_tensor("embeddings.word_embeddings.weight")


def tokenize(tokenizer: CompiledTokenizer, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False).ids


def embed(table: np.ndarray, texts: list[list[int]]) -> Op:
    """A unit vector for each text. This only builds the graph: nothing runs until a client sends it."""
    tokens = np.concatenate(texts)
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in texts])  # the text that each token is from

    # The server fuses these two, and pools straight from the table without copying the rows out.
    rows = GatherNd(table, tokens[:, None])
    pooled = UnsortedSegmentSqrtN(rows, owners, num_segments=len(texts))

    return pooled / Sqrt(ReduceSum(pooled * pooled, axes=[1], keep_dims=True))


def search(
    client: Client, table: np.ndarray, texts: list[list[int]], query: list[int], top: int
) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and the positions of the `top` texts that are nearest to the query."""
    cosines = embed(table, texts) @ GatherNd(embed(table, [query]), [0])
    return client.run(TopK(cosines, k=top))  # the graph uses the table twice, but it is sent once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", help='for example, "remove whitespace from a string"')
    parser.add_argument("--top", type=int, default=3, help="how many paragraphs to show (default: 3)")
    args = parser.parse_args()

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it warns at every retry
    try:
        tokenizer, table = load_model()
    except OSError as error:
        sys.exit(f"cannot fetch {MODEL}: {str(error).splitlines()[0]}")

    if not (query := tokenize(tokenizer, args.query)):
        sys.exit("the query has no words to search for")
    paragraphs = read_paragraphs()
    texts = [tokenize(tokenizer, paragraph) for paragraph in paragraphs]

    with Client() as client:
        cosines, positions = search(client, table, texts, query, args.top)
    for cosine, position in zip(cosines, positions, strict=True):
        print(f"{cosine:.3f}  {textwrap.shorten(paragraphs[position], 110, placeholder=' ...')}")


if __name__ == "__main__":
    try:
        main()
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
