"""Splits names into words, and finds phrases in them regardless of case, separators, accents and plurals."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

_WORD_BREAK = re.compile(r"[\W_]+|(\d+)|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_PLURAL = re.compile(r"(?<=ss|ch)es$|(?<=x)es$|(?<!s)s$")
_ACCENT = re.compile(r"[\u0300-\u036f]")


def split_words(text: str) -> list[str]:
    """Return the words and numbers of `text` in lower case.

    A number that follows a number keeps a hyphen, so that the joined words of `IAB1-3` differ from those of `IAB13`.

    >>> split_words("userAge_18-24")
    ['user', 'age', '18', '-24']
    """
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    words: list[str] = []
    for word in filter(None, _WORD_BREAK.split(text)):
        is_second_number = word.isdigit() and words and words[-1][-1].isdigit()
        words.append(f"-{word}" if is_second_number else word.casefold())
    return words


def strip_plural(word: str) -> str:
    if not word.endswith("s"):
        return word
    return word[:-3] + "y" if word.endswith("ies") else _PLURAL.sub("", word)


def normalize_phrase(text: str) -> str:
    """Concatenate the words of `text`, so that `zipcode`, `zip_code` and `ZipCodes` are equal."""
    return strip_plural("".join(split_words(text)))


def split_terms(terms: str) -> list[str]:
    """Return the entries of the comma-separated `terms`."""
    return [term.strip() for term in terms.split(",") if term.strip()]


class PhraseIndex:
    """Maps phrases to the attributes that they indicate. Of two equal phrases, the first wins.

    >>> list(PhraseIndex([("zip code", "postcode")]).iter_matches(split_words("homeZipCodes5")))
    [('postcode', 3)]
    """

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._attributes: dict[str, str] = {}
        for phrase, attribute in entries:
            if normalized := normalize_phrase(phrase):
                self._attributes.setdefault(normalized, attribute)
        self._prefixes = {phrase[:length] for phrase in self._attributes for length in range(1, len(phrase) + 1)}

    def get_attribute(self, joined_words: str) -> str | None:
        """Return the attribute of the phrase that equals `joined_words`, or None."""
        return self._attributes.get(strip_plural(joined_words))

    def iter_matches(self, words: Sequence[str]) -> Iterator[tuple[str, int]]:
        """Yield the attribute and the end index of each run of `words` that is a phrase."""
        for start in range(len(words)):
            joined = ""
            for index in range(start, len(words)):
                joined += words[index]
                if attribute := self.get_attribute(joined):
                    yield attribute, index + 1
                if joined not in self._prefixes:
                    break

    def find_attribute(self, words: Sequence[str]) -> str | None:
        """Return the attribute of the first phrase in `words`, or None."""
        return next((attribute for attribute, _ in self.iter_matches(words)), None)
