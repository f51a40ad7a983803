"""The papers' features: which words a text holds."""

import re
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from filterd.learners.batch import Matrix
from filterd.mail.message import read_message

# Japanese and Chinese put no space between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]")


def words_of(raw: bytes) -> list[str]:
    """The words of a message's subject and text."""
    message = read_message(raw)
    return _WORD.findall(f"{message.header('subject')} {message.text}".lower())


def bag_of_words(texts: Iterable[Iterable[str]]) -> Matrix:
    """A row for each text and a column for each word, 1 where the text holds the word."""
    columns: dict[str, int] = {}
    rows = [
        np.array([columns.setdefault(word, len(columns)) for word in dict.fromkeys(text)], np.int32)
        for text in texts
    ]
    ends = np.cumsum([0, *map(len, rows)])
    shape = (len(rows), max(len(columns), 1))
    return csr_array((np.ones(ends[-1]), np.concatenate(rows), ends), shape)
