"""Reading ratings in the forms in which MovieLens publishes them, and in which people save them again."""

import shutil

import pytest

from tests.examples.running import load

movielens = load("movielens")

CSV = "userId,movieId,rating,timestamp\r\n1,031,2.5,999\r\nNA,7,4.0,1000\r\n"
FORMS = {
    "ratings.csv": CSV,
    "ratings.dat": "1::031::2.5::999\nNA::7::4::1000\n",
    "u.data": "1\t031\t3\t999\nNA\t7\t4\t1000",
    "excel.csv": "\ufeff" + CSV.replace(",", ";").replace(".", ",") + ";;;\r\n",
    "pandas.csv": ",item_id,user_id,timestamp\n0,031,1,999\n1,7,NA,1000\n",
    "dates.csv": '"userId","movieId","rating","timestamp"\n1,031,2.5,1999-12-11 13:36:47\nNA,7,4,2005-04-02 23:53:47\n',
}


def assert_read(path):
    ratings = movielens.read_ratings(path)
    assert (ratings.user.tolist(), ratings.movie.tolist()) == (["1", "NA"], ["031", "7"])
    assert ratings.time[0] < ratings.time[1]


@pytest.mark.parametrize("name", FORMS)
def test_a_file(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    assert_read(tmp_path / name)


def test_the_download_and_its_folder(tmp_path):
    (folder := tmp_path / "ml-100k").mkdir()
    (folder / "u.data").write_text(FORMS["u.data"])
    shutil.make_archive(folder, "zip", tmp_path, "ml-100k")
    assert_read(folder)
    assert_read(tmp_path / "ml-100k.zip")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1::Toy Story::Comedy\n", "expected the columns"),
        (CSV + "2,,3,1001\n", "rating 3 lacks"),
        (CSV + "2,5", "lacks"),
    ],
)
def test_anything_else_is_refused(tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(ValueError, match=message):
        movielens.read_ratings(tmp_path / "file")
