"""Find the topics of Python's help pages, by latent Dirichlet allocation (Blei, Ng and Jordan, 2003).

Variational Bayes keeps a Dirichlet distribution for each paragraph's mix of topics, and one for each topic's words.
A step is one call to a saved graph. It updates both, and cannot lower the bound on the text's log likelihood.
"""

import argparse
import math
import sys

import numpy as np
from corpus import read_words

from opwire import (
    Client,
    Digamma,
    Exp,
    Gather,
    Lgamma,
    Log,
    Op,
    OpwireError,
    Placeholder,
    ReduceSum,
    UnsortedSegmentSum,
)

MIX_PRIOR, WORD_PRIOR = 0.3, 0.1  # the lower, the fewer topics to a paragraph and words to a topic


def dirichlet(weights: Placeholder, prior: float, axis: int, size: int) -> tuple[Op, Op]:
    """For Dirichlet distributions of `size` weights along `axis`: E[log p], and their divergence from the prior."""
    totals = ReduceSum(weights, axes=[axis], keep_dims=True)
    log_p = Digamma(weights) - Digamma(totals)
    of_totals = Lgamma(totals) - math.lgamma(size * prior)
    of_weights = Lgamma(weights) - math.lgamma(prior) - (weights - prior) * log_p
    return log_p, ReduceSum(of_totals) - ReduceSum(of_weights)


def build_step(paragraph_ids: np.ndarray, word_ids: np.ndarray, num_topics: int) -> dict[str, Op]:
    """A graph from `mixes` and `topics` to their bound per word, and to better `mixes` and `topics`."""
    num_paragraphs, num_words = paragraph_ids.max() + 1, word_ids.max() + 1
    mixes = Placeholder("mixes", "float64", (num_paragraphs, num_topics))
    topics = Placeholder("topics", "float64", (num_words, num_topics))
    log_mixes, mix_divergence = dirichlet(mixes, MIX_PRIOR, axis=1, size=num_topics)
    log_topics, topic_divergence = dirichlet(topics, WORD_PRIOR, axis=0, size=num_words)

    # Share each word of the text among the topics, by how well they suit the word and its paragraph.
    fits = Gather(Exp(log_mixes), paragraph_ids) * Gather(Exp(log_topics), word_ids)
    totals = ReduceSum(fits, axes=[1], keep_dims=True)
    shares = fits / totals

    return {
        "bound": (ReduceSum(Log(totals)) - mix_divergence - topic_divergence) / len(word_ids),
        "new_mixes": MIX_PRIOR + UnsortedSegmentSum(shares, paragraph_ids, num_segments=num_paragraphs),
        "new_topics": WORD_PRIOR + UnsortedSegmentSum(shares, word_ids, num_segments=num_words),
    }


def fit(client: Client, paragraph_ids: np.ndarray, word_ids: np.ndarray, num_topics: int, steps: int) -> np.ndarray:
    """The weight of each word in each topic."""
    client.put_graph("topics-step", build_step(paragraph_ids, word_ids, num_topics))  # so the text is sent only once
    mixes = np.ones((paragraph_ids.max() + 1, num_topics))
    topics = np.random.default_rng(0).gamma(100, 0.01, (word_ids.max() + 1, num_topics))  # near 1, but no two alike
    for step in range(1, steps + 1):
        bound, mixes, topics = client.run_graph("topics-step", {"mixes": mixes, "topics": topics}).values()
        if step == 1 or step % 20 == 0:
            print(f"step {step:3}  bound per word {bound:.4f}")
    return topics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topics", type=int, default=8, help="how many topics to find (default: 8)")
    parser.add_argument("--steps", type=int, default=100, help="how many updates to make (default: 100)")
    args = parser.parse_args()
    if args.topics < 1 or args.steps < 1:
        parser.error("--topics and --steps must be at least 1")

    vocabulary, paragraph_ids, word_ids = read_words()
    with Client() as client:
        topics = fit(client, paragraph_ids, word_ids, args.topics, args.steps)
    for number, weights in enumerate(topics.T, start=1):
        print(f"topic {number}:", *(vocabulary[i] for i in np.argsort(-weights)[:8]))


if __name__ == "__main__":
    try:
        main()
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
