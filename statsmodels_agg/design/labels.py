"""Brackets as they are printed, such as "$25,000 to $34,999" or "65+", read as limits."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple, TypeAlias

from statsmodels_agg.errors import listing

#: A label, and its lower and upper limit.
Reading: TypeAlias = tuple[str, float, float]

_INF = Decimal("inf")
_FLOAT = r"[-+]?(?:inf|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_INTERVAL = re.compile(rf"[\[(\]]\s*({_FLOAT})\s*[,;]\s*({_FLOAT})\s*[\])\[]")
#: The "1. " or "(b) " with which a codebook numbers its answers.
_ENUMERATOR = re.compile(r"[(\[]?(?:\d\d?|[a-z])(?:[.):\]]\s+|\s*=\s*)(?=.*\d)")
#: A raised number, which would otherwise be taken for a digit. It marks a footnote, unless it may be a power of ten.
_RAISED = re.compile(r"(\b10)?[\u00b9\u00b2\u00b3\u2070\u2074-\u2079]+")
#: Beside a single value, half a unit matters in a bracket of up to this many values.
_FEW_VALUES = 10
_MULTIPLIERS = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
#: The point in "Rs.500" ends a word.
_DIGITS = r"\d+(?:[.,']\d+| \d{3}(?!\d))*|(?<![^\W\d])\.\d+"
_NUMBER = re.compile(rf"({_DIGITS})(?: ?({'|'.join(_MULTIPLIERS)})(?![a-z]))?")
#: A number with a decimal point, and one with a decimal comma. India groups digits in twos before the last three.
_CONVENTIONS = (
    re.compile(r"(\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?"),
    re.compile(r"(\d+|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,(\d+))?"),
)
_PERIODS = frozenset({"second", "minute", "hour", "day", "week", "month", "year"})
_SPELLINGS = {"yr": "year", "hr": "hour", "min": "minute", "wk": "week", "mo": "month", "percent": "%", "dollar": "$"}
_SPELLINGS |= {"people": "person", "children": "child"}
#: Each phrase's sign. Longer phrases come first.
_PHRASES = {
    "≤": r"<=|(?:less than|under|below) or equal to|not? (?:more than|over|above)|at most|up to and including",
    "≥": r">=|(?:more than|greater than|over|above) or equal to|not? (?:less than|under|below)|at least",
    "↓": r"(?:or|and|&) (?:less|fewer|under|below|younger|lower|earlier|before|loss)(?! ?(?:than|-?#))",
    "↑": r"(?:or|and|&) (?:more|over|above|older|higher|greater|later|after|upwards?|up)(?! ?(?:than|to|-?#))|\+|plus",
    "<": r"(?:less|fewer|younger|lower) than|under|below|before|lt",
    ">": r"(?:more|greater|older|higher) than|over|above|after|gt",
    "~": r"up ?to|to|through|thru|until",
    "&": r"and|but",
    "": r"aged?|ages|from|old|of age",
}
_NOT_IN_A_WORD = r"(?!(?<=[a-z])[a-z])"
_PHRASE = re.compile("|".join(f"{_NOT_IN_A_WORD}({words}){_NOT_IN_A_WORD}" for words in _PHRASES.values()))
#: What is left of a label once its numbers are # and its phrases are signs.
_RANGE = re.compile(r"(?P<above>[>≥]?)(?P<lo>-?)#(?:[-~]|[-~↑]?&?(?P<below>[<≤])|&~)(?P<hi>-?)#")
_BELOW, _ABOVE = re.compile(r"(?:(<)|[≤~])(-?)#|(?:#[-~])?(-?)#↓"), re.compile(r"(?:(>)|≥)(-?)#|(-?)#↑")


class _Label(NamedTuple):
    """The limits as printed.

    Attributes
    ----------
    step : Decimal
        The unit of the upper limit's last digit, if the bracket may include that limit; otherwise zero.
    over : bool
        Whether the bracket excludes its lower limit.
    units : frozenset of str
        The other words and signs, such as "year" and "$".
    """

    lo: Decimal
    hi: Decimal
    step: Decimal = Decimal(0)
    over: bool = False
    units: frozenset[str] = frozenset()


def read_labels(labels: Iterable[str], beside: Iterable[str] = (), numbers: Sequence[str] = ()) -> tuple[Reading, ...]:
    """Return each label's limits, lowest first, or raise a `ValueError` that names those that cannot be read.

    The labels are read together, and with any readable ones in `beside`: only its neighbours show that "25-34" runs up
    to 35, or which mark is the decimal point. Those of the column's `numbers` that are tiles too are also returned.
    """
    texts = {label: _plain(label) for label in labels}
    every = {label: _plain(label) for label in (*beside, *numbers)} | texts
    printed = {label: text for label, text in every.items() if not _INTERVAL.fullmatch(text)}
    convention = _convention(printed)
    money = any(re.search(r"\d ?k\b", text) or _currency(text) for text in printed.values())
    parsed = {label: found for label, text in every.items() if (found := _parse(text, convention, money))}
    ranges = [found for found in parsed.values() if found.lo < found.hi]
    if bad := [label for label in texts if label not in parsed or not _is_bracket(parsed[label], ranges)]:
        raise ValueError(
            f"{listing(bad)} cannot be read as a bracket. If such an answer means that the value is unknown, make it "
            f"missing, as with binned(..., missing={bad[:5]!r}). Otherwise write it as a range, such as '25 to 34', or "
            "give the limits as two columns of numbers, as in binned(lo, hi)."
        )
    brackets = {label: found for label, found in parsed.items() if _is_bracket(found, ranges)}
    brackets |= _unabridged({label: found for label, found in brackets.items() if label in printed})
    _check_units({label: brackets[label] for label in texts})
    limits = _tiled(brackets)
    tiles = [text for text in numbers if text in limits and limits[text][0] < limits[text][1]]
    return tuple(sorted(((label, *limits[label]) for label in {*texts, *tiles}), key=lambda own: (*own[1:], own[0])))


def describe_labels(name: str, readings: Sequence[Reading], most: int = 60) -> str:
    """Return a sentence that says how each label was read; an empty one if there are none."""

    def words(lo: float, hi: float) -> str:
        if lo == -_INF or hi == _INF:
            return f"below {hi:,.10g}" if hi < _INF else f"{lo:,.10g} or more"
        return f"exactly {lo:,.10g}" if lo == hi else f"{lo:,.10g} up to {hi:,.10g}"

    shown = readings if len(readings) <= most else [reading for reading in readings if reading[1] < reading[2]][:most]
    single = single_tiles(shown)
    parts = [f'"{label}" as {"the middle of " * (label in single)}{words(lo, hi)}' for label, lo, hi in shown]
    parts += [f"and {len(readings) - len(shown):,} more"] * (len(shown) < len(readings))
    return f"{name} reads {'; '.join(parts)}." if readings else ""


def single_tiles(readings: Iterable[Reading]) -> dict[str, float]:
    """Return half the width of each label that is one value and yet a tile, as "0" is when it runs up to 1."""
    tiles = ((label, _plain(label), (hi - lo) / 2) for label, lo, hi in readings if 0 < hi - lo < _INF)
    return {label: half for label, text, half in tiles if len(_NUMBER.findall(text)) == 1 and not _INTERVAL.match(text)}


def _plain(label: str) -> str:
    """Return the label in lower case, with one kind each of dash, space and apostrophe."""
    text = _RAISED.sub(lambda found: "?" if found[1] else " ", label)
    text = " ".join(unicodedata.normalize("NFKC", text).lower().rstrip(" *†‡").split()).replace("\u2019", "'")
    text = "".join("-" if unicodedata.category(c) == "Pd" or c == "\u2212" else c for c in text)
    text = re.sub(r"(?<=\d)\.-(?= |$)", "", text).replace("∞", "inf")
    return text[found.end() :] if (found := _ENUMERATOR.match(text)) else text


def _currency(text: str) -> set[str]:
    return {c for c in text if unicodedata.category(c) == "Sc"}


def _convention(texts: dict[str, str]) -> re.Pattern[str]:
    """Return the way of writing numbers that fits the most labels; a comma alone marks thousands."""
    numbers = {label: [digits for digits, _ in _NUMBER.findall(text)] for label, text in texts.items()}
    point, comma = (sum(all(map(way.fullmatch, found)) for found in numbers.values()) for way in _CONVENTIONS)
    dotted = [label for label, found in numbers.items() if any(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", n) for n in found)]
    if point == comma and dotted:
        raise ValueError(
            f"the point in {listing(dotted, 3)} could mark either thousands or decimals. Take out the thousands marks, "
            "or give the limits as two columns of numbers, as in binned(lo, hi)."
        )
    return _CONVENTIONS[comma > point]


def _parse(text: str, convention: re.Pattern[str], money: bool) -> _Label | None:
    """Read one label. Only among amounts of money do "m" and "b" mean millions and billions."""
    if interval := _INTERVAL.fullmatch(text):
        lo, hi = map(Decimal, interval.groups())
        return _Label(lo, hi)
    numbers, powers, letters = [], [], set()
    for digits, multiplier in _NUMBER.findall(text):
        if not (parts := convention.fullmatch(digits)):
            return None
        numbers.append(Decimal(f"0{re.sub('[^0-9]', '', parts[1])}.{parts[2] or ''}"))
        letters |= set() if money else {multiplier} & {"m", "b"}
        powers.append(0 if multiplier in letters else _MULTIPLIERS.get(multiplier, 0))
    # In "25-34k" the k serves both numbers, but not in "500-1k".
    if len(numbers) == 2 and not powers[0] and numbers[0] <= numbers[1]:
        powers[0] = powers[1]
    steps = [Decimal(1).scaleb(int(n.as_tuple().exponent) + power) for n, power in zip(numbers, powers, strict=True)]
    numbers = [number.scaleb(power) for number, power in zip(numbers, powers, strict=True)]

    form = _NUMBER.sub("#", re.sub(r"[#↑↓]", "?", text))
    units = _currency(form)
    form = re.sub(f"[{re.escape(''.join(units))}] ?", "", form) if units else form
    # An accountant's (500) is negative, and (0,10] holds two numbers. A plus before a number is only its sign.
    form = re.sub(r"(?<!#)\+#", "#", re.sub(r"[(\[\]]#[)\[\]]", "?", form))
    form = _PHRASE.sub(lambda found: f" {list(_PHRASES)[(found.lastindex or 1) - 1]} ", form)
    between = form.lstrip().startswith("between") or numbers[1:] == [number + 1 for number in numbers[:1]]
    words = {word.rstrip("s") for word in re.findall(r"[^\W\d_]+|%", form)} - {"between", "a", "per"}
    units |= {_SPELLINGS.get(word, word) for word in words | letters}
    form = re.sub(r"[^\W\d_]+|[\s%.,/()\[\]]", "", form).replace("--#", "~-#").replace("#&#", "#~#" if between else "?")
    if units & {"no", "not", "or"}:
        return None

    def signed(position: int, *signs: str | None) -> Decimal:
        return -numbers[position] if any(signs) else numbers[position]

    if found := _RANGE.fullmatch(form):
        step = Decimal(0) if found["below"] == "<" else steps[1]
        return _Label(signed(0, found["lo"]), signed(1, found["hi"]), step, found["above"] == ">", frozenset(units))
    if found := _BELOW.fullmatch(form):
        return _Label(
            -_INF, signed(-1, found[2], found[3]), Decimal(0) if found[1] else steps[-1], False, frozenset(units)
        )
    if found := _ABOVE.fullmatch(form):
        return _Label(signed(0, found[2], found[3]), _INF, Decimal(0), bool(found[1]), frozenset(units))
    # The "20s" may be an age group, a decade or seconds.
    if form in ("#", "-#") and not re.search(r"0'?s\b", text):
        return _Label(value := signed(0, form[:-1]), value, units=frozenset(units))
    return None


def _is_bracket(label: _Label, ranges: Sequence[_Label]) -> bool:
    """Whether the limits are in order, and a lone number is no code for a missing answer, like "99 refused" or "-9"."""
    if label.lo != label.hi or not ranges:
        return label.lo <= label.hi
    words = {unit for unit in label.units if unit.isalpha()}
    negative = any(-_INF < other.lo < 0 or other.hi <= 0 for other in ranges)
    return (not words or any(words <= other.units for other in ranges)) and (label.lo >= 0 or negative)


def _unabridged(labels: dict[str, _Label]) -> dict[str, _Label]:
    """Return the labels that leave out the thousands of their lower limit, as "$10-19,999" does above "under $10,000".

    Once one is found to, the others follow it, except one that starts at 1, as the lowest bracket often does.
    """
    ends = {label.hi + step for label in labels.values() for step in (0, label.step)}
    short = {text: label for text, label in labels.items() if 0 < 1000 * label.lo < label.hi < _INF}
    shown = {label.lo for label in short.values() if 1000 * label.lo in ends and label.lo not in ends}
    return {
        text: label._replace(lo=1000 * label.lo)
        for text, label in short.items()
        if shown - {1} and (label.lo in shown or (label.lo > 1 and label.lo not in ends))
    }


def _check_units(labels: dict[str, _Label]) -> None:
    """Refuse labels such as "6 months" beside "2 years".

    One may leave out words that another has, bar a period. But if the two overlap, the word probably changes the
    numbers, as in "1-5 lakh" beside "under 50,000", or in "loss of $1-$999" beside "$0-$999".
    """
    units = {text: label.units for text, label in labels.items()}
    fullest = max(units, key=lambda text: len(units[text]))
    periods = {words & _PERIODS for words in units.values()} - {frozenset()}
    rivals = [
        (text, fullest)
        for text, words in units.items()
        if not words <= units[fullest]
        or (len(periods) > 1 and frozenset() < words & _PERIODS < units[fullest] & _PERIODS)
    ]
    ranges = [(text, label) for text, label in labels.items() if label.lo < label.hi]
    rivals += [
        (text, other)
        for (text, a), (other, b) in combinations(ranges if len(set(units.values())) > 1 else (), 2)
        if max(a.lo, b.lo) < min(a.hi, b.hi) and any(word.isalpha() for word in (a.units ^ b.units) - {"year"})
    ]
    for text, other in rivals[:1]:
        raise ValueError(
            f"{text!r} and {other!r} seem to be in different units. Write all the labels in one unit and with the same "
            "words, or give the limits as two columns of numbers, as in binned(lo, hi)."
        )


def _tiled(labels: dict[str, _Label]) -> dict[str, tuple[float, float]]:
    """Raise each upper limit that is the last whole number before the next bracket, as 34 is before "35-44".

    A bracket with no such neighbour, such as the top one, follows the majority.
    """
    starts = {label.lo for label in labels.values() if label.lo < label.hi}
    closed = {label.lo for label in labels.values() if label.lo < label.hi and not label.over}
    votes = {
        text: -1 if label.hi in closed else int(label.hi + label.step in starts)
        for text, label in labels.items()
        if label.step and label.lo < label.hi
    }
    raised = {text: labels[text].hi + labels[text].step for text, vote in votes.items() if vote > 0}
    if sum(votes.values()) > 0:
        step = min(labels[text].step for text in raised)
        raised |= {text: labels[text].hi + step for text, vote in votes.items() if not vote}
    ends = {labels[text].hi: end for text, end in raised.items()}
    limits = {
        text: (ends.get(label.lo, label.lo) if label.over else label.lo, raised.get(text, label.hi))
        for text, label in labels.items()
    }
    if raised:
        limits = _widened(limits, min(labels[text].step for text in raised))
    return {text: (float(lo), float(hi)) for text, (lo, hi) in limits.items()}


def _widened(limits: dict[str, tuple[Decimal, Decimal]], step: Decimal) -> dict[str, tuple[Decimal, Decimal]]:
    """Let single values run up to the next one, if they are among narrow tiles as in "0", "1-2", "3-4" children.

    "1-2" runs up to 3, so an exact 0 would be half a unit too far from it, and the slope too flat.
    """
    ranges = [(lo, hi) for lo, hi in limits.values() if lo < hi]
    single = {lo for lo, _ in limits.values() if not any(start <= lo < end for start, end in ranges)}
    if single.isdisjoint(value for lo, hi in ranges if hi - lo <= _FEW_VALUES * step for value in (lo - step, hi)):
        return limits
    return {text: (lo, lo + step if lo in single else hi) for text, (lo, hi) in limits.items()}
