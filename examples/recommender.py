"""Train a two-tower recommender from two PyTorch processes, serve it, and roll it back to a checkpoint.

The ratings arrive in the order of their times, and bring users and movies that no table has seen. One tower embeds a
user and the movies that they rated last, and the other embeds a movie. All the weights are rows of three tables on
the server, so the processes share them, and a backup of those tables is a whole checkpoint.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from movielens import generate_ratings, read_ratings
from rich.progress import track

from opwire import Adagrad, Client, Normal, OpwireError, hash_keys
from opwire.torch import Embedding, EmbeddingBag

PREFIX = "recommender."
PROCESSES, PERIODS, BATCH = 2, 5, 512
DIM, LEARNING_RATE, HISTORY = 32, 0.1, 10
TOP, MAX_TESTED = 10, 1000


class Log:
    """The ratings, a row for each, with each user's together in the order of their times."""

    def __init__(self, ratings: pd.DataFrame) -> None:
        self.ratings = ratings.sort_values(["user", "time"], ignore_index=True)
        self.users, self.movies = hash_keys(self.ratings.user), hash_keys(self.ratings.movie)
        by_user = self.ratings.groupby("user")
        self.earlier = by_user.cumcount().to_numpy()  # how many ratings the user had made before
        is_last = by_user.cumcount(ascending=False).to_numpy() == 0
        arrivals = np.argsort(self.ratings.time.to_numpy(), kind="stable")
        is_held_out = (is_last & (self.earlier > 0))[arrivals]
        self.training, self.held_out = arrivals[~is_held_out], arrivals[is_held_out]

    def seen(self, row: int) -> np.ndarray:
        """The movies that the user had rated before this row."""
        return self.movies[row - self.earlier[row] : row]

    def shares(self, rows: np.ndarray) -> pd.Series:
        """Each movie's share of these rows, the most popular first."""
        return pd.Series(self.movies[rows]).value_counts(normalize=True)


class TwoTowers(torch.nn.Module):
    """A movie's score for a user is the dot product of their vectors."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        users, histories, movies = (
            client.create_table(PREFIX + name, DIM, init=Normal(std=0.05, seed=seed), optimizer=Adagrad(LEARNING_RATE))
            for seed, name in enumerate(["users", "histories", "movies"])
        )
        self.users, self.histories, self.movies = Embedding(users), EmbeddingBag(histories), Embedding(movies)

    def forward(self, users: np.ndarray, seen: list[np.ndarray]) -> torch.Tensor:
        """Each user's vector."""
        recent = [movies[-HISTORY:] for movies in seen]
        offsets = np.cumsum([0, *map(len, recent[:-1])])
        return self.users(users) + self.histories(np.concatenate(recent), offsets)

    @torch.no_grad()
    def recommend(self, users: np.ndarray, seen: list[np.ndarray]) -> np.ndarray:
        """The keys of the best movies for each user, among those that they have not seen."""
        return self.movies.table.search(self(users, seen), k=TOP, exclude=seen)[0]


def learn(model: TwoTowers, users: np.ndarray, seen: list[np.ndarray], movies: np.ndarray, shares: np.ndarray) -> float:
    """Teach the model to pick each user's movie from the batch's, and return the loss. This runs in a worker."""
    scores = model(users, seen) @ model.movies(movies).T
    scores = scores - torch.tensor(shares).float().log()  # a popular movie is in more batches (Yi et al., 2019)
    loss = torch.nn.functional.cross_entropy(scores, torch.arange(len(movies)))
    loss.backward()  # each table takes a step of its own optimizer
    return loss.item()


def train(pool: Executor, model: TwoTowers, log: Log, rows: np.ndarray, epochs: int) -> float:
    """Share out batches of these rows among the workers, and return the mean loss of the last epoch."""
    rng, shares = np.random.default_rng(0), log.shares(rows)
    for epoch in range(1, epochs + 1):
        batches = np.array_split(rng.permutation(rows), 1 + len(rows) // BATCH)
        users, movies = [log.users[batch] for batch in batches], [log.movies[batch] for batch in batches]
        seen = [[log.seen(row)[-HISTORY:] for row in batch] for batch in batches]
        steps = pool.map(partial(learn, model), users, seen, movies, [shares[keys].to_numpy() for keys in movies])
        label = f"epoch {epoch} of {epochs}"
        losses = list(track(steps, label, len(batches), transient=True, disable=not sys.stdout.isatty()))
    return float(np.mean(losses))


def recall(model: TwoTowers, log: Log, rows: np.ndarray) -> float:
    """How often a row's movie is among those that the model recommends just before it."""
    hits = 0
    for batch in np.array_split(rows, 1 + len(rows) // 100):
        found = model.recommend(log.users[batch], [log.seen(row) for row in batch])
        hits += (found == log.movies[batch, None]).any(axis=1).sum()
    return hits / len(rows)


def recall_of_popularity(log: Log, rows: np.ndarray) -> float:
    """The same, if the most popular movies are recommended to everyone who has not seen them."""
    ranking = log.shares(log.training).index.to_numpy()
    return np.mean([log.movies[row] in ranking[~np.isin(ranking, log.seen(row))][:TOP] for row in rows])


def serve(model: TwoTowers, log: Log, user: str) -> list[str]:
    """The ids of the best movies for a user. One who is not in the log gets those of an untrained vector."""
    (keys,) = model.recommend(hash_keys([user]), [log.movies[log.ratings.user == user]])
    ids = dict(zip(log.movies, log.ratings.movie, strict=True))
    return [ids[key] for key in keys]


def run(client: Client, pool: Executor, log: Log, user: str, epochs: int) -> None:
    for entry in client.tables():  # an earlier run's
        if entry["name"].startswith(PREFIX):
            client.delete_table(entry["name"])
    model = TwoTowers(client)
    for period, rows in enumerate(np.array_split(log.training, PERIODS), 1):
        loss = train(pool, model, log, rows, epochs)
        users, movies = model.users.table.size(), model.movies.table.size()
        print(f"period {period} of {PERIODS}  loss {loss:.3f}  {users:,} users  {movies:,} movies", flush=True)

    tested = np.random.default_rng(0).permutation(log.held_out)[:MAX_TESTED]
    print(f"recall@{TOP} {recall(model, log, tested):.3f}  popularity {recall_of_popularity(log, tested):.3f}")
    print(f"top {TOP} for user {user!r}:", *serve(model, log, user))

    with tempfile.TemporaryDirectory() as checkpoint:
        client.backup(checkpoint, prefix=PREFIX)
        model.movies.lr = 100 * LEARNING_RATE
        train(pool, model, log, rows, epochs=1)
        print(f"recall@{TOP} {recall(model, log, tested):.3f}  after an epoch at 100 times the learning rate")
        client.restore(checkpoint, prefix=PREFIX)
        print(f"recall@{TOP} {recall(model, log, tested):.3f}  after rolling back to the checkpoint")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", nargs="?", type=Path, help="a MovieLens file, folder or zip (default: generated)")
    parser.add_argument("--url", help="the server (default: $OPWIRE_URL, or http://127.0.0.1:8000)")
    parser.add_argument("--user", help="the id of the user to recommend to (default: the first)")
    parser.add_argument("--epochs", type=int, default=3, help="passes over each period's ratings (default: 3)")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    try:
        log = Log(read_ratings(args.ratings) if args.ratings else generate_ratings())
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {args.ratings}: {str(error).strip()}")
    if len(log.training) < PERIODS or not len(log.held_out):
        sys.exit(f"{args.ratings} has too few ratings to train and test on")
    spawn = multiprocessing.get_context("spawn")
    with Client(args.url) as client, ProcessPoolExecutor(PROCESSES, spawn, torch.set_num_threads, (1,)) as pool:
        run(client, pool, log, args.user or log.ratings.user[0], args.epochs)


if __name__ == "__main__":
    try:
        main()
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
