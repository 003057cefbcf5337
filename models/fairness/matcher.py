"""Finds the attribute that a name or a feature's levels indicate."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from .phrases import PhraseIndex, normalize_phrase, split_terms, split_words, strip_plural
from .vocabulary import (
    AGE,
    AUDIENCE_LEVELS,
    AUDIENCE_WORDS,
    CONTENT_WORDS,
    GENDER,
    GENDER_PREFIXES,
    HOMONYM_CONTEXTS,
    NEUTRAL_LEVELS,
    SUBJECT_WORDS,
    TERMS,
    TYPE_WORDS,
    Terms,
)

_MIN_AGE_BAND_SHARE = 0.95
_CONCLUSIVE_WORD_COUNT = 3
"""This many coded words, such as `white`, `black` and `asian`, indicate the attribute at any share."""
_MAX_LEVEL_LENGTH = 500
_CACHE_SIZE = 2048
_FLAG_WORDS = ("flag", "flg", "ind", "status")
_AGE_BAND = re.compile(
    r"(1[368]|21|[2-7][05])\s*(?:(?:-|–|_|to)\s*(17|2[04]|[2-7][49])|\+|_?plus)\s*(?:y[a-z]*)?", re.I
)
# Splitting a random id at its digits and capitals yields short words by chance.
_RANDOM_ID = re.compile(r"(?<![^\W_])(?=[^\W_]{12})(?:[^\W\d_]*+\d++){3}[^\W_]*+")


def _join_terms(terms: str) -> frozenset[str]:
    return frozenset("".join(split_words(term)) for term in split_terms(terms))


def _index_terms(terms: str) -> PhraseIndex:
    return PhraseIndex((term, term) for term in split_terms(terms))


_TERMS_BY_PHRASE = {normalize_phrase(attribute): terms for attribute, terms in TERMS.items()}
_SUBJECT_WORDS = _join_terms(SUBJECT_WORDS)
_TYPE_WORDS = _join_terms(TYPE_WORDS)
_NEUTRAL_LEVELS = _join_terms(NEUTRAL_LEVELS) | {""}
_AUDIENCE_LEVELS = _join_terms(AUDIENCE_LEVELS)
_GENDER_PREFIXES = _join_terms(GENDER_PREFIXES)
_AUDIENCE_INDEX = _index_terms(AUDIENCE_WORDS)
_CONTENT_INDEX = _index_terms(CONTENT_WORDS)
_HOMONYMS = [(_index_terms(context), _join_terms(levels)) for context, levels in HOMONYM_CONTEXTS.items()]


class _LevelContext(NamedTuple):
    """What a feature's name implies about its levels. `homonyms` are levels that indicate no attribute in it."""

    is_audience: bool
    is_content: bool
    homonyms: frozenset[str]


class AttributeMatcher:
    """Matches `attributes` by their terms in `vocabulary.TERMS`. An attribute without terms matches as a phrase.

    >>> matcher = AttributeMatcher(("gender", "income"))
    >>> [matcher.match_name(name) for name in ("usersex", "net_income", "essex")]
    ['gender', 'income', None]
    >>> matcher.match_levels("g", {"M": 5, "F": 4}), matcher.match_levels("size", {"S": 3, "M": 5, "L": 4})
    ({'M': 'gender', 'F': 'gender'}, {})
    """

    def __init__(self, attributes: Sequence[str]) -> None:
        terms = {name: _TERMS_BY_PHRASE.get(normalize_phrase(name)) for name in attributes}
        custom = [(name, name) for name, value in terms.items() if value is None]
        known = {name: value for name, value in terms.items() if value}

        def list_entries(*fields: str) -> list[tuple[str, str]]:
            return [
                (term, name)
                for name, value in known.items()
                for field in fields
                for term in split_terms(getattr(value, field))
            ]

        self._names = PhraseIndex([*((name, name) for name in terms), *list_entries("names", "groups", "topics")])
        self._whole_names = PhraseIndex(list_entries("whole_names", "values"))
        self._stems = list_entries("stems", "group_stems")
        self._group_stems = list_entries("group_stems")
        self._patterns = [(re.compile(value.pattern), name) for name, value in known.items() if value.pattern]
        self._groups = PhraseIndex(list_entries("groups") + custom)
        self._topics = PhraseIndex(list_entries("topics"))
        self._values = PhraseIndex(list_entries("values"))
        self._codings = {name: _compile_codings(value) for name, value in known.items() if value.codings}
        self._coded_levels = {
            name: frozenset[str]().union(*(levels for levels, _, _ in codings))
            for name, codings in self._codings.items()
        }
        self._age_attribute = next((name for name, value in known.items() if value is TERMS[AGE]), None)
        self._gender_attribute = next((name for name, value in known.items() if value is TERMS[GENDER]), None)
        # A young placement screens the same few strings at every update.
        self._match_name = lru_cache(_CACHE_SIZE)(self._compute_name_match)
        self._match_level = lru_cache(_CACHE_SIZE)(self._compute_level_match)

    def match_name(self, name: str) -> str | None:
        """Return the attribute that the name of a feature or a scope indicates, or None."""
        return self._match_name(name)

    def match_level(self, feature: str, level: str) -> str | None:
        """Return the attribute that `level` of `feature` indicates regardless of the other levels, or None."""
        return self._match_level(level[:_MAX_LEVEL_LENGTH], _get_level_context(feature))[0]

    def match_levels(self, feature: str, level_counts: Mapping[str, float], row_count: float = 0) -> dict[str, str]:
        """Return the attribute of each level that indicates one, either alone or together with the other levels.

        `row_count` defaults to the sum of `level_counts`, which is too great for a list.
        """
        context = _get_level_context(feature)
        attributes = {}
        joined_levels = {}
        for level in level_counts:
            attribute, joined_levels[level] = self._match_level(level[:_MAX_LEVEL_LENGTH], context)
            if attribute:
                attributes[level] = attribute
        matched_attributes = set(attributes.values())
        neutral_count = sum(level_counts[level] for level, joined in joined_levels.items() if joined in _NEUTRAL_LEVELS)
        total_count = sum(level_counts.values())
        for attribute, coded_levels in self._coded_levels.items():
            candidates = coded_levels - context.homonyms
            coded = {level: joined for level, joined in joined_levels.items() if joined in candidates}
            bands = []
            if attribute == self._age_attribute:
                bands = [level for level in level_counts if _AGE_BAND.fullmatch(level)]
            if not coded and not bands:
                continue
            coded_count = sum(level_counts[level] for level in (*coded, *bands)) + neutral_count
            # A list's other entries do not dilute a pair of levels, but they do a lone one.
            share = coded_count / ((row_count if len(coded) > 1 else 0) or total_count or 1)
            if attribute in matched_attributes or self._is_coding(attribute, set(coded.values()), bands, share):
                attributes = dict.fromkeys((*coded, *bands), attribute) | attributes
        return attributes

    def _is_coding(self, attribute: str, coded_levels: set[str], age_bands: list[str], share: float) -> bool:
        """Return whether a feature's `coded_levels` and `age_bands`, in `share` of its rows, encode `attribute`."""
        is_dominant = share >= _MIN_AGE_BAND_SHARE
        if len(age_bands) >= (2 if is_dominant else _CONCLUSIVE_WORD_COUNT) and any(map(_is_typical_band, age_bands)):
            return True
        for levels, min_count, min_share in self._codings[attribute]:
            present = levels & coded_levels
            word_count = sum(len(level) > 1 for level in present)
            if word_count >= _CONCLUSIVE_WORD_COUNT or (share >= min_share and len(present) >= min_count):
                return True
        return False

    def _compute_name_match(self, name: str) -> str | None:
        words = split_words(name)
        if attribute := self._names.find_attribute(words) or _match_whole_phrase(words, self._whole_names):
            return attribute
        if len(words) == 2 and words[0] in _GENDER_PREFIXES and words[1] in ("m", "f"):
            return self._gender_attribute
        for word in words:
            for core in _iter_word_cores(word):
                if attribute := self._names.get_attribute(core) or _match_stem(core, self._stems):
                    return attribute
        return None

    def _compute_level_match(self, level: str, context: _LevelContext) -> tuple[str | None, str]:
        """Return the attribute that `level` indicates alone, or None, and its joined words."""
        words = split_words(_RANDOM_ID.sub("0", level))
        attribute = next((name for pattern, name in self._patterns if pattern.fullmatch(level)), None)
        return attribute or self._match_level_words(words, context), "".join(words)

    def _match_level_words(self, words: list[str], context: _LevelContext) -> str | None:
        joined = "".join(words)
        if joined in context.homonyms:
            return None
        if attribute := self._groups.find_attribute(words) or _match_whole_phrase(words, self._values):
            return attribute
        for word in words:
            if attribute := _match_stem(word, self._group_stems):
                return attribute
        if not context.is_content and (attribute := self._topics.find_attribute(words)):
            return attribute
        for attribute, end in self._names.iter_matches(words):
            next_word = words[end] if end < len(words) else ""
            if next_word.isdigit() or next_word in self._coded_levels.get(attribute, ()):
                return attribute
        if not context.is_audience:
            return None
        core = strip_plural("".join(word for word in words if strip_plural(word) not in _SUBJECT_WORDS))
        if core in _AUDIENCE_LEVELS:
            return next((name for name, levels in self._coded_levels.items() if core in levels), None)
        return self._names.get_attribute(core)


@lru_cache(maxsize=64)
def get_matcher(attributes: tuple[str, ...]) -> AttributeMatcher:
    """Return a shared matcher, because building one takes milliseconds."""
    return AttributeMatcher(attributes)


def _match_whole_phrase(words: list[str], index: PhraseIndex) -> str | None:
    """Match `words` as a whole, without any leading SUBJECT_WORDS and a trailing one of _FLAG_WORDS."""
    if len(words) > 1 and words[-1] in _FLAG_WORDS:
        words = words[:-1]
    for start, word in enumerate(words):
        if attribute := index.get_attribute("".join(words[start:])):
            return attribute
        if word not in _SUBJECT_WORDS:
            break
    return None


def _match_stem(word: str, stems: list[tuple[str, str]]) -> str | None:
    singular = strip_plural(word)
    return next((name for stem, name in stems if word.startswith(stem) or singular.endswith(stem)), None)


def _compile_codings(terms: Terms) -> list[tuple[frozenset[str], int, float]]:
    return [(_join_terms(coding.levels), coding.min_count, coding.min_share) for coding in terms.codings]


def _is_typical_band(band: str) -> bool:
    """Return whether `band` has a bound that is typical of ages. Prices and counts also have `20-29` and `30-39`."""
    return bool(re.match(r"18|[2-5]5\D+[3-6]4|65", band))


@lru_cache(maxsize=1024)
def _get_level_context(feature: str) -> _LevelContext:
    words = split_words(feature)
    is_audience = bool(_AUDIENCE_INDEX.find_attribute(words))
    homonyms = frozenset(level for index, levels in _HOMONYMS if index.find_attribute(words) for level in levels)
    return _LevelContext(is_audience, not is_audience and bool(_CONTENT_INDEX.find_attribute(words)), homonyms)


def _iter_word_cores(word: str) -> Iterator[str]:
    """Yield `word` with and without one of SUBJECT_WORDS at its start, and one of TYPE_WORDS at its end."""
    for start in range(len(word)):
        if not start or word[:start] in _SUBJECT_WORDS:
            for end in range(len(word), start, -1):
                if end == len(word) or word[end:] in _TYPE_WORDS:
                    yield word[start:end]
