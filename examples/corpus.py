"""Real text that comes with Python: the pages that `help()` shows."""

import re
from collections import Counter
from pydoc_data.topics import topics

import numpy as np

FILLER = """about after all also and another any are because been before being both but can cannot does each either for
from given has have however into its may more most must not note one only other otherwise same see should since some
such than that the their them then there these they this those two use used using was were when where whether which
will with without would"""


def read_paragraphs() -> list[str]:
    """Each paragraph of prose once, on one line. Headings, code and tables are left out."""
    blocks = (block.split() for page in topics.values() for block in page.split("\n\n"))
    prose = (words for words in blocks if len(words) >= 15 and sum(map(str.isalpha, words)) > len(words) / 2)
    return list(dict.fromkeys(" ".join(words) for words in prose))  # many pages repeat parts of others


def read_words() -> tuple[list[str], np.ndarray, np.ndarray]:
    """The vocabulary; then, for each word of the text, its paragraph and its position in the vocabulary."""
    paragraphs = [re.findall(r"\b[a-z]{3,}\b", paragraph.lower()) for paragraph in read_paragraphs()]
    counts = Counter(word for paragraph in paragraphs for word in paragraph)
    vocabulary = sorted({word for word, count in counts.items() if count >= 5} - set(FILLER.split()))
    ids = {word: i for i, word in enumerate(vocabulary)}
    pairs = [(i, ids[word]) for i, paragraph in enumerate(paragraphs) for word in paragraph if word in ids]
    paragraph_ids, word_ids = np.transpose(pairs)
    return vocabulary, paragraph_ids, word_ids
