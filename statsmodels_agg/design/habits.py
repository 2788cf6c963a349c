"""What users of R and Stata type, and what to write instead.

Such text is refused, never translated: Python reads some of it as something else, and one spelling is easier to trust.
"""

import re
from collections.abc import Collection
from typing import Any, NoReturn

#: A Python string, whose content is no syntax.
STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""

COUNTS = (
    "Counts of each level go in counts(), as in 'counts(failures, successes) ~ x'; or give a row for each level, with "
    "its count as freq_weights."
)
CODES = "For the codes of a Stata or SPSS file, pass sma.DataFile(path, value_labels=False)."
_MISSING = "Test for a missing value with x.isna() or x.notna()."
_TYPOGRAPHY = "\N{LEFT SINGLE QUOTATION MARK}-\N{RIGHT DOUBLE QUOTATION MARK}\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}"

_SYMBOLS = {
    r"%n?in%": "Write x %in% c(1, 2) as x.isin([1, 2]).",
    r"%/?%": "Write the remainder as x % 2, and whole-number division as x // 2.",
    r"%(?:[*>ox]|like|between)%": "R's special operators do not exist here; compute the column first.",
    r"\^": "A power is written **: I(age**2) is a square, and (a + b + c)**2 gives all two-way interactions. "
    "After '|', write country^year as country:year.",
    r"##?": "Write a#b as a:b, a##b as a*b, i.g as C(g), and c.x#c.x as I(x**2).",
    r"&&": "Write 'and' as (a == 1) & (b == 2).",
    r"!(?!=)": "Write 'not' as I(b == 0), or as I(~(x > 0)) for a condition.",
    r"~=|<>": "Write 'not equal' as !=.",
    r"\$": 'Write a column\'s name alone, or as Q("name") if it is unusual.',
    r"`": 'Write an unusual column name as Q("name").',
    r"(?<=[=<>]) *\.(?![\w.])": _MISSING,
    r"\[ *[fpai]w(?:eight)? *=": "Give weights as freq_weights= or sampling_weights=.",
    f"[{_TYPOGRAPHY}]": "Retype it with plain quotes and hyphens.",
}
_SYMBOL = re.compile("|".join([STRING, *(f"({pattern})" for pattern in _SYMBOLS)]))

_NAMES = {
    "factor as.factor as_factor ordered as.ordered as.character i": "A factor is written C(x).",
    "relevel fct_relevel": "Choose the reference level with C(g, Treatment('b')).",
    "poly": "Write a polynomial as x + I(x**2), or as center(x) + I(center(x)**2).",
    "offset exposure": "Give an offset as an option: offset='w'.",
    "weights": "Give weights as freq_weights= or sampling_weights=.",
    "cluster strata": "Give clusters to fit: cov_type='cluster', cov_kwds={'groups': 'id'}.",
    "ns rcs s pspline": "Write a spline as cr(x, df=4, constraints='center') or bs(x, df=4).",
    "log ln log2 log10 log1p exp sqrt floor ceil ceiling sin cos sign": "Import numpy as np, and write np.log(x).",
    "np": "Import it first: import numpy as np.",
    "pd": "Import it first: import pandas as pd.",
    "ifelse if_else cond": "Write np.where(condition, a, b).",
    "pmin pmax min max": "Take the smaller or larger of two in each row with np.minimum or np.maximum.",
    "mean sd": "Write center(x) or standardize(x).",
    "cut": "Write pd.cut(x, [0, 30, 60, 120]).",
    "interaction": "Write an interaction as a:b.",
    "as.numeric as.integer int float": "Write x.astype(float).",
    "is.na missing mi NA": _MISSING,
    "inlist": "Write x.isin([1, 2]).",
    "inrange between": "Write x.between(1, 5).",
    "c": "Write a list as [1, 2].",
    "lag lead diff l f d": "Compute lags as columns first, such as data.groupby('id')['x'].shift(1).",
    "TRUE FALSE": "Write True and False.",
    "cbind": COUNTS,
}
_BY_NAME = {name: advice for names, advice in _NAMES.items() for name in names.split()}
#: These are advised on wherever they stand; the rest only where they are called.
_UNCALLED = ("np", "pd", "NA", "TRUE", "FALSE")

_PREFIXES = {
    r"i": "A factor is written C({name}).",
    r"c": "A numeric column needs no prefix: write {name}.",
    r"i?b(?:\d+|n)": "Choose the reference level with C({name}, Treatment(2)).",
    r"[io]?\d+": "Write the dummy for one level as I({name} == 2).",
    r"(?:[LFDS]\d*)+|[lfds]\d*": "Compute lags and differences as columns first: data.groupby('id')['{name}'].shift().",
}
_SLIPS = {
    r"\bif\b(?!.*\belse\b)": "Choose rows with an option: subset='female == 1'.",
    r"\bif\b.*\belse\b": _BY_NAME["ifelse"],
    r"\bmath ?\.": _BY_NAME["log"],
    r"^C\(.*\b(?:ref|base|reference) ?=": _BY_NAME["relevel"],
    r"\bin \d+:\d": _BY_NAME["inrange"],
    r"\|\|": "Write 'or' as I((a == 1) | (b == 2)).",
    r"^(?:I\()?[\w.]+ ?=(?!=)": "Compare with ==, not =.",
    r"^[\w.]+ ?,": "Options are keywords of the model or of fit, not part of the formula.",
    r"^[\w.]+ (?!(?:and|or|not|in|is)\b)\w": 'Join terms with +, and write a name with spaces as Q("my name").',
}


def refuse(text: str, advice: str) -> NoReturn:
    raise ValueError(f"{text!r} cannot be read as it is meant. {advice}")


def check_symbols(text: str) -> None:
    """Refuse an operator that Python lacks, or reads otherwise."""
    for match in _SYMBOL.finditer(text):
        if match.lastindex:
            refuse(text, list(_SYMBOLS.values())[match.lastindex - 1])


def check_dotted_names(code: str, columns: Collection[Any]) -> None:
    """Refuse a column's name such as ``income.real``, which Python would take for an attribute of ``income``."""
    for name in re.findall(r"(?<![\w.])\w+(?:\.\w+)+", re.sub(STRING, "''", code)):
        if name in columns:
            refuse(code, f'Write a column name with a dot as Q("{name}").')


def advice(code: str, columns: Collection[Any] = ()) -> str:
    """Return a sentence, after a space, on an expression that has failed; or nothing."""
    if code in columns or code.replace(" ", "") in columns:
        return f' Write this column as Q("{code if code in columns else code.replace(" ", "")}").'
    text = re.sub(STRING, "''", code)
    for prefix, sentence in _PREFIXES.items():
        if match := re.search(rf"(?<![\w.])(?:{prefix})\. ?([^\W\d]\w*\b(?!\()|(?=\())", text):
            return " " + sentence.format(name=match[1] or "x")
    for name, call in re.findall(r"(?<![\w.])((?:[ai]s ?\. ?)?\w+)(\(?)", text):
        if (name := name.replace(" ", "")) in _BY_NAME and (call or (name in _UNCALLED and name.isupper())):
            return " " + _BY_NAME[name]
    return next((" " + sentence for pattern, sentence in _SLIPS.items() if re.search(pattern, text)), "")


def advice_on_name(name: str, code: str, columns: Collection[Any]) -> str:
    """Return a sentence, after a space, on a name that is not defined; or nothing."""
    if name in _UNCALLED or (name in _BY_NAME and re.search(rf"\b{name}\(", code)):
        return " " + _BY_NAME[name]
    dotted = re.search(rf"\b{re.escape(name)}(?:\.\w+)+\b(?!\()", code)
    return advice(code, columns) or (f' If {dotted[0]!r} is a column, write Q("{dotted[0]}").' if dotted else "")
