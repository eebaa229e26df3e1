"""Ratings for `recommender.py`: a MovieLens file (Harper and Konstan, 2015), or generated ones that resemble it."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

FILE_NAMES = ["ratings.csv", "ratings.dat", "u.data"]
COLUMNS = {"user": "user", "movie": "movie|item", "time": "time|date"}  # and how a header may name each


def read_ratings(path: Path) -> pd.DataFrame:
    """The `user`, `movie` and `time` of each rating in a file, or in a MovieLens folder or zip file."""
    if path.is_dir() or zipfile.is_zipfile(path):
        path = find_ratings(path)
    with path.open(encoding="utf-8-sig") as file:
        text = file.read().replace("::", "\t").lstrip("\n")
    first_line = text.partition("\n")[0]
    separator = max(",;\t", key=first_line.count)
    has_header = not any(map(str.isdigit, first_line))
    table = pd.read_csv(
        io.StringIO(text), sep=separator, header=0 if has_header else None, dtype=str, keep_default_na=False
    )
    if not has_header and len(table.columns) == 4:
        table.columns = ["user", "movie", "rating", "time"]
    found = {name: table.filter(regex=f"(?i){pattern}") for name, pattern in COLUMNS.items()}
    if any(len(columns.columns) != 1 for columns in found.values()):
        raise ValueError(f"expected the columns user, movie, rating and time, but it starts with {first_line[:80]!r}")
    ratings = pd.DataFrame({name: columns.iloc[:, 0].str.strip() for name, columns in found.items()})
    ratings = ratings[(ratings != "").any(axis=1)]  # a spreadsheet may end in rows of empty cells
    times = pd.to_numeric(ratings.time, errors="coerce")
    if times.isna().all():
        times = pd.to_datetime(ratings.time, format="ISO8601", errors="coerce")
    if (unusable := (ratings == "").any(axis=1) | times.isna()).any():
        number = unusable.idxmax() + 1
        raise ValueError(f"rating {number} lacks a user, a movie, or a time in seconds or as in 2005-04-02 23:53:47")
    return ratings.assign(time=times)


def find_ratings(folder: Path) -> Path | zipfile.Path:
    top = folder if folder.is_dir() else zipfile.Path(folder)
    for place in [top, *(entry for entry in top.iterdir() if entry.is_dir())]:
        for name in FILE_NAMES:
            if (place / name).exists():
                return place / name
    raise ValueError(f"it holds none of {', '.join(FILE_NAMES)}")


def generate_ratings(users: int = 2000, movies: int = 1500, genres: int = 20) -> pd.DataFrame:
    """Users join and movies come out over time. A user chooses among those that are out, by genre and by fame."""
    rng, year = np.random.default_rng(0), 365 * 86_400
    genre, fame = rng.integers(genres, size=movies), rng.lognormal(size=movies)
    released = rng.uniform(-year / 2, year, movies)
    ratings = []
    for user, joined in enumerate(np.sort(rng.uniform(0, year, users))):
        appeal = (rng.dirichlet(np.full(genres, 0.1)) + 0.005)[genre] * fame * (released < joined)
        seen = rng.permutation(rng.choice(movies, rng.integers(10, 50), replace=False, p=appeal / appeal.sum()))
        times = joined + np.sort(rng.uniform(0, year / 10, len(seen)))
        ratings += [(f"user-{user}", f"movie-{movie}", int(time)) for movie, time in zip(seen, times, strict=True)]
    return pd.DataFrame(ratings, columns=list(COLUMNS))
