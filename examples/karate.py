"""Predict how a karate club split, from its friendships and the sides that its two leaders took.

The model is a two-layer graph convolution (Kipf and Welling, 2017). A training step is one request: the forward
pass, the gradients and the update. The data, which networkx ships, is from W. W. Zachary, "An information flow model
for conflict and fission in small groups", Journal of Anthropological Research 33, 452-473 (1977).
"""

import sys

import networkx as nx
import numpy as np

from opwire import (
    Client,
    Gather,
    Op,
    OpwireError,
    Placeholder,
    ReduceMean,
    Relu,
    Softplus,
    Tensor,
    UnsortedSegmentSum,
    grad,
)

CLUB = nx.karate_club_graph()
SIDES = np.array([1.0 if side == "Officer" else -1.0 for _, side in CLUB.nodes(data="club")])
LABELLED = [0, 33]  # the instructor and the president
UNLABELLED = [member for member in CLUB if member not in LABELLED]
HIDDEN, LEARNING_RATE, STEPS = 16, 1.0, 100


def convolve(features: Tensor) -> Op:
    """Members send their features to their friends and to themselves, and add up what they receive."""
    senders, receivers = np.transpose([(member, other) for member in CLUB for other in [member, *CLUB[member]]])
    degrees = np.bincount(senders)[:, None]
    messages = Gather(features, senders) / np.sqrt(degrees[senders] * degrees[receivers])
    return UnsortedSegmentSum(messages, receivers, num_segments=len(CLUB))


def build_step() -> list[Op]:
    """A graph from the weights `w1` and `w2` to their loss, each member's score, and better weights."""
    w1 = Placeholder("w1", "float64", (len(CLUB), HIDDEN))  # the features are one-hot, so features @ w1 is just w1
    w2 = Placeholder("w2", "float64", (HIDDEN,))
    scores = convolve(Relu(convolve(w1))) @ w2  # above 0: the president's side
    loss = ReduceMean(Softplus(-SIDES[LABELLED] * Gather(scores, LABELLED)))  # the logistic loss

    d_w1, d_w2 = grad(loss, [w1, w2])  # gradients are ops too, so they join the same graph
    return [loss, scores, w1 - LEARNING_RATE * d_w1, w2 - LEARNING_RATE * d_w2]


def train(client: Client, steps: int) -> None:
    graph = build_step()
    rng = np.random.default_rng(0)
    w1, w2 = rng.normal(0, 0.1, (len(CLUB), HIDDEN)), rng.normal(0, 0.1, HIDDEN)
    for step in range(1, steps + 1):
        loss, scores, w1, w2 = client.run(graph, feeds={"w1": w1, "w2": w2})
        if step == 1 or step % 20 == 0:
            right = np.sum(np.sign(scores[UNLABELLED]) == SIDES[UNLABELLED])
            print(f"step {step:3}  loss {loss:.4f}  unlabelled members right: {right} of {len(UNLABELLED)}")


if __name__ == "__main__":
    try:
        with Client() as client:
            train(client, STEPS)
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
