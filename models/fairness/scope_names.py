"""Decides whether a scope's name states a subject, such as `shoes`, or is only a code or a position on a page."""

import re

from .phrases import split_terms, split_words, strip_plural

_GENERIC_TERMS = (
    # Placeholders.
    "default, general, generic, global, common, standard, basic, main, primary, secondary, other, misc, "
    "miscellaneous, various, mixed, unknown, none, null, undefined, unspecified, unassigned, uncategorized, "
    "uncategorised, unclassified, untitled, empty, blank, missing, fallback, catch, all, everything, test, testing, "
    "demo, sample, example, dummy, temp, prod, production, staging, live, legacy, custom, new, alpha, beta, gamma, "
    "delta, control, treatment, variant, experiment, version, first, second, third, three, four, five, true, false, "
    "untagged, unnamed, noname, todo, placeholder, foobar, asdf, thing, stuff, "
    # Words for a scope or its content.
    "category, categ, placement, scope, slot, spot, unit, zone, area, position, group, segment, section, channel, "
    "vertical, type, class, code, name, topic, bucket, cluster, tier, level, item, product, content, campaign, ad, "
    "advert, advertising, advertisement, marketing, promo, promotion, promoted, sponsored, offer, deal, listing, "
    "classified, market, marketplace, service, rental, flat, room, money, work, opportunity, lead, brand, retargeting, "
    "remarketing, prospecting, audience, user, customer, member, partner, network, inventory, traffic, uuid, guid, "
    "taxonomy, "
    # Pages, positions and formats.
    "home, page, front, index, landing, start, welcome, site, website, web, app, mobile, desktop, tablet, android, "
    "screen, view, detail, article, story, post, feed, newsfeed, timeline, stream, search, result, browse, discover, "
    "discovery, explore, profile, account, dashboard, login, logout, signup, checkout, cart, basket, confirmation, "
    "email, mail, newsletter, inbox, digest, push, notification, message, top, bottom, left, right, middle, center, "
    "centre, upper, lower, above, below, under, after, before, fold, side, bar, rail, column, row, header, footer, "
    "head, masthead, hero, banner, billboard, leaderboard, skyscraper, rectangle, square, box, block, card, tile, "
    "grid, list, panel, module, widget, carousel, slider, shelf, strip, menu, navigation, popup, modal, overlay, "
    "interstitial, splash, sticky, inline, native, display, video, player, roll, preroll, midroll, rewarded, teaser, "
    "featured, spotlight, highlight, recommended, recommendation, reco, rec, related, similar, suggested, suggestion, "
    "trending, popular, latest, daily, weekly, today, next, more, pick, best, small, medium, large, wide, full, "
    "premium, your, with, from, value, for, you, may, also, might, like, in, out, not, set, now"
)
_GENERIC_WORDS = frozenset(map(strip_plural, split_terms(_GENERIC_TERMS)))
_SHORT_SUBJECTS = frozenset(
    split_terms("art, bag, bed, car, diy, dog, gym, hat, men, pet, ski, spa, tea, toy, tv, news")
)
"""Any other word of under _MIN_WORD_LENGTH letters counts as an abbreviation. `news` is not the plural of `new`."""
_MIN_WORD_LENGTH = 4
_TOKEN = re.compile(r"[^\W_]+")
# Hexadecimal digits, a capitalized code with a number, or letters and digits that alternate.
_CODE = re.compile(r"[\da-fA-F]+|[A-Z]{1,4}\d+|.*\d\D+\d.*|\D+\d+\D+")
_PRONOUNCEABLE = re.compile(r"(?=.*[aeiouy])(?!.*[^aeiouy]{6})(?!.*q[^u])(?!.*(.)\1\1)[a-z]+")


def has_subject(scope: str) -> bool:
    """Return whether `scope` has a word in Latin letters that is neither generic nor part of a code.

    >>> [has_subject(name) for name in ("shoes", "sidebar-shoes-2", "17", "cat_17", "default", "homepage_top")]
    [True, True, False, False, False, False]
    """
    tokens = [token for token in _TOKEN.findall(scope) if not _CODE.fullmatch(token)]
    return any(_is_subject(word) for token in tokens for word in split_words(token))


def _is_subject(word: str) -> bool:
    if word in _SHORT_SUBJECTS:
        return True
    return len(word) >= _MIN_WORD_LENGTH and bool(_PRONOUNCEABLE.fullmatch(word)) and not _is_generic(word)


def _is_generic(word: str) -> bool:
    """Return whether `word` is a generic word, or several of them run together."""
    ends = [0]  # The lengths of the prefixes that consist of generic words.
    for end in range(1, len(word) + 1):
        if any(strip_plural(word[start:end]) in _GENERIC_WORDS for start in ends):
            ends.append(end)
    return ends[-1] == len(word)
