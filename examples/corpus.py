"""Real text that comes with Python: the pages that `help()` shows."""

from pydoc_data.topics import topics


def read_paragraphs() -> list[str]:
    """Each paragraph of prose once, on one line. Headings, code and tables are left out."""
    blocks = (block.split() for page in topics.values() for block in page.split("\n\n"))
    prose = (words for words in blocks if len(words) >= 15 and sum(map(str.isalpha, words)) > len(words) / 2)
    return list(dict.fromkeys(" ".join(words) for words in prose))  # many pages repeat parts of others
