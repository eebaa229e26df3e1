"""examples/recommender.py, run as a user runs it."""

import re

from tests.examples.running import load, output, run

movielens = load("movielens")


def test_it_beats_popularity_serves_a_user_and_rolls_back(server, client, tmp_path):
    ratings = movielens.generate_ratings(users=500, movies=400)
    ratings.insert(2, "rating", 5)
    (path := tmp_path / "ratings.dat").write_text(ratings.to_csv(header=False, index=False).replace(",", "::"))
    client.create_table("recommender.movies", 1)  # as if from an earlier run

    printed = output(run("recommender", path, "--user", "user-7", "--url", server.url, url=""))
    users = [int(count) for count in re.findall(r"(\d+) users", printed)]
    assert (users, len(users), users[-1]) == (sorted(set(users)), 5, 500)
    trained, spoilt, restored = map(float, re.findall(r"recall@10 (\S+)", printed))
    assert trained == restored > 1.3 * max(spoilt, float(re.search(r"popularity (\S+)", printed)[1]))
    top = set(re.search(r"top 10 for user 'user-7': (.*)", printed)[1].split())
    assert len(top) == 10
    assert top <= set(ratings.movie) - set(ratings.movie[ratings.user == "user-7"])
