"""From the text of a formula, a term or a constraint to its parts. Nothing is evaluated here.

The algebra of terms is patsy's. It is done here so that a formula may be of any length, may hold random and absorbed
effects, and is refused where the algebra would make a term vanish, as it does to ``x**2``.
"""

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import patsy

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import habits
from statsmodels_agg.design.syntax import function_of, mentions, tree
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.limits import check_parameters

#: The codes of the expressions that a term multiplies, or whose combinations form a grouping.
Codes = tuple[str, ...]

_TOKEN = re.compile(rf"{habits.STRING}|(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+|\w+|\*\*|\|\||\S")
_OPERATORS = ("~", "|", "||", "+", "-", "*", "/", ":", "**")
_UNAVAILABLE = {
    "random": "Random effects, such as (1 | id), need rows, and ologit or a binary logit. Here, cluster the errors on "
    "the groups, or give them dummies with C(id). A logical or is written I(a | b).",
    "absorbed": "Absorbed fixed effects, as in 'y ~ x | id', need rows, and ologit or a binary logit. Here, give the "
    "groups dummies with C(id). A logical or is written I(a | b).",
    "binned": "An outcome in binned() needs interval regression, intreg. Here, fit the brackets as ordered levels.",
}


@dataclass(frozen=True)
class RightSide:
    """Terms, each the codes of the expressions that it multiplies. The intercept is not among them."""

    terms: tuple[Codes, ...]
    intercept: bool = True

    @classmethod
    def parse(cls, text: str) -> "RightSide":
        left, right, random, absorbed = _sides(_checked_text(text))
        if left or random or absorbed:
            raise ValueError(f"{text!r} must be a plain right-hand side, with no outcome and no '|'.")
        return right

    @property
    def codes(self) -> Codes:
        return _distinct(code for term in self.terms for code in term)


@dataclass(frozen=True)
class RandomTerm:
    """The effects of `right`, drawn for each combination of `group`. ``(1 | a/b)`` is two, for ``a`` and ``a:b``.

    After ``||`` the effects are not `correlated`.
    """

    right: RightSide
    group: Codes
    correlated: bool = True


@dataclass(frozen=True)
class CountColumns:
    """The left side ``counts(a, b, c, suppressed=(1, 4))``: an expression per level, and an empty cell's range.

    `zero` is the mark that is printed for nobody, such as a dash.
    """

    codes: Codes
    suppressed: tuple[int, int] | None = None
    zero: str | None = None


@dataclass(frozen=True)
class Formula:
    """A model's formula, with the right-hand side for its scale if it has one.

    Attributes
    ----------
    outcome : str
        The code of the left side.
    random : tuple of RandomTerm
    absorbed : tuple
        The groupings after ``|``, such as ``(("person",), ("country", "year"))``.
    """

    text: str
    outcome: str
    right: RightSide
    scale: RightSide | None = None
    random: tuple[RandomTerm, ...] = ()
    absorbed: tuple[Codes, ...] = ()

    @classmethod
    def parse(cls, text: str, scale: str | None = None) -> "Formula":
        left, right, random, absorbed = _sides(text) if "~" in _checked_text(text) else ("", RightSide(()), (), ())
        if not left:
            raise ValueError(f"The formula needs one outcome to the left of '~', as in 'y ~ x'; got {text!r}.")
        return cls(text, left, right, None if scale is None else RightSide.parse(scale), random, absorbed)

    @property
    def sides(self) -> tuple[RightSide, ...]:
        return (self.right, *([self.scale] if self.scale else []), *(term.right for term in self.random))

    @property
    def codes(self) -> Codes:
        """The covariates' expressions, those with random slopes included."""
        return _distinct(code for side in self.sides for code in side.codes)

    @property
    def terms(self) -> tuple[Codes, ...]:
        """The terms of the location and of the scale."""
        return self.right.terms + (self.scale.terms if self.scale else ())

    @property
    def groupings(self) -> tuple[Codes, ...]:
        """The groupings of the random terms, then the absorbed ones, each once."""
        return _distinct([*(term.group for term in self.random), *self.absorbed])

    @property
    def group_codes(self) -> Codes:
        """The expressions whose values are the labels of groups."""
        return _distinct(code for grouping in self.groupings for code in grouping)

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that might be a column."""
        return names_read((self.outcome, *self.codes, *self.group_codes))

    @property
    def counts(self) -> CountColumns | None:
        return _count_columns(self.outcome) if self.outcome.startswith("counts(") else None

    def check_parts(self, accepted: Collection[str]) -> None:
        """Refuse the parts, of "random", "absorbed" and "binned", that the caller does not handle."""
        found = self.random, self.absorbed, self.outcome.startswith("binned(")
        for (part, message), present in zip(_UNAVAILABLE.items(), found, strict=True):
            if present and part not in accepted:
                raise UnsupportedError(message)


def names_read(codes: Iterable[str]) -> tuple[str, ...]:
    return _distinct(name for code in codes for name in ((code,) if code.isidentifier() else mentions(code)[0]))


def term_key(name: str) -> frozenset[str]:
    """Return what identifies a term however it is spaced or its factors are ordered."""
    try:
        terms = RightSide.parse(name).terms
    except ValueError:
        terms = ()
    return frozenset(terms[0] if len(terms) == 1 else [name])


def linear_constraint(names: Sequence[str], constraint: Any) -> tuple[FloatArray, FloatArray]:
    """Return (R, q) for R params = q, from any form that statsmodels' `t_test` takes."""
    try:
        parsed = patsy.DesignInfo(list(names)).linear_constraint(constraint)
    except patsy.PatsyError as error:
        raise ValueError(f"The constraint cannot be read: {error}") from None
    return parsed.coefs, parsed.constants[:, 0]


def _distinct(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))


def _checked_text(text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError(f"A formula must be a string, not {type(text).__name__}.")
    return text


@lru_cache(256)
def _count_columns(code: str) -> CountColumns:
    call, usage = tree(code), "as in counts(poor, fair, good, suppressed=(1, 4))"
    if not isinstance(call, ast.Call) or function_of(call) != "counts":
        raise ValueError(f"counts() must be the whole left side, {usage}.")
    codes = tuple(ast.unparse(argument) for argument in call.args)
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    if len(set(codes)) < max(len(codes), 2) or not options.keys() <= {"suppressed", "zero"}:
        raise ValueError(f"counts() takes a different column for each of two or more levels, {usage}.")
    zero = getattr(options.get("zero"), "value", None)
    if "zero" in options and not isinstance(zero, str):
        raise ValueError('zero must be the mark that the table prints for nobody, as in counts(a, b, zero="-").')
    if "suppressed" not in options or (given := ast.unparse(options["suppressed"])) == "None":
        return CountColumns(codes, None, zero)
    ends = re.fullmatch(r"[(\[](\d+), (\d+)[)\]]", given)
    if not ends or int(ends[1]) > int(ends[2]):
        raise ValueError(f"suppressed must be the lowest and the highest count of an empty cell, {usage}.")
    return CountColumns(codes, (int(ends[1]), int(ends[2])), zero)


@lru_cache(256)
def _sides(text: str) -> tuple[str, RightSide, tuple[RandomTerm, ...], tuple[Codes, ...]]:
    habits.check_symbols(text)
    try:
        return _Parser(text).formula()
    except RecursionError:
        raise UnsupportedError("The formula's parentheses are nested too deeply.") from None


class _TermSum(NamedTuple):
    """Terms, by their sets of factors. `intercept` is None where neither 1 nor 0 was written."""

    terms: dict[frozenset[str], Codes]
    intercept: bool | None = None
    random: tuple[RandomTerm, ...] = ()

    def side(self) -> RightSide:
        return RightSide(tuple(self.terms.values()), self.intercept is not False)


def _keyed(terms: Iterable[Codes]) -> dict[frozenset[str], Codes]:
    keyed: dict[frozenset[str], Codes] = {}
    for term in terms:
        keyed.setdefault(frozenset(term), _distinct(term))
    return keyed


class _Parser:
    """Recursive descent, from the loosest operator to the tightest: ``~``, ``|``, ``+ -``, ``* /``, ``:``, ``**``."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.at = text, list(_TOKEN.finditer(text)), 0

    def peek(self) -> str:
        return self.tokens[self.at][0] if self.at < len(self.tokens) else ""

    def take(self, *wanted: str) -> str:
        token = self.peek() if self.peek() in wanted else ""
        self.at += bool(token)
        return token

    def since(self, start: int) -> str:
        return self.text[self.tokens[start].start() : self.tokens[self.at - 1].end()]

    def fail(self, problem: str) -> NoReturn:
        raise ValueError(f"The formula {self.text[:200]!r} cannot be read: {problem}")

    def formula(self) -> tuple[str, RightSide, tuple[RandomTerm, ...], tuple[Codes, ...]]:
        left = ""
        if self.peek() != "~" and self.has_left_side():
            left = self.expression() if self.peek() != "(" else self.bracketed_outcome()
            if self.peek() != "~" or left.startswith("cbind(") or isinstance(tree(left), ast.Tuple):
                self.fail(
                    f"it needs one outcome to the left of '~'. {habits.COUNTS} "
                    "For intreg, limits go in binned(lo, hi). Arithmetic goes inside I()."
                )
        self.take("~")
        right = self.sum()
        if self.peek() == "||":
            self.fail("write a random effect as (1 | id), and a logical or as I(a | b).")
        absorbed = self.groupings() if self.take("|") else ()
        if self.peek():
            self.fail(f"{self.peek()!r} is out of place. Arithmetic and conditions go inside I().")
        return left, right.side(), _distinct(right.random), absorbed

    def has_left_side(self) -> bool:
        depth = 0
        for token in self.tokens:
            depth += (token[0] in "([{") - (token[0] in ")]}")
            if token[0] == "~" and not depth:
                return True
        return False

    def bracketed_outcome(self) -> str:
        codes = self.atom().side().codes
        return codes[0] if len(codes) == 1 else "cbind()"

    def groupings(self) -> tuple[Codes, ...]:
        groups = self.sum()
        if groups.intercept is not None or groups.random or not groups.terms:
            self.fail("only the names of groups can follow '|'. A logical or is written I(a | b).")
        for code in groups.side().codes:
            # Python would look up one column by the other's values, and so form groups that mean nothing.
            if slopes := re.fullmatch(r"(\w+) ?\[+ ?[^\W\d]\w*( ?, ?\w+)* ?\]+", code):
                self.fail(
                    f"{code} would give each group its own slope, which cannot be absorbed. Write a random slope, as "
                    f"in (1 + t | {slopes[1]}), or for long groups C({slopes[1]}):t before the '|'."
                )
        return tuple(groups.terms.values())

    def sum(self) -> _TermSum:
        terms: dict[frozenset[str], Codes] = {}
        random: list[RandomTerm] = []
        intercept, sign = None, self.take("+", "-") or "+"
        while sign:
            while further := self.take("+", "-"):
                sign = "+" if further == sign else "-"
            start, part = self.at, self.product()
            if part.intercept is not None:
                intercept = part.intercept == (sign == "+")
            if sign == "+":
                terms.update({key: term for key, term in part.terms.items() if key not in terms})
                random += part.random
            elif part.random or (part.terms and not [terms.pop(key) for key in part.terms if key in terms]):
                self.fail(
                    f"'- {self.since(start)}' removes a term that is not there. Write a difference as I(a - b), a "
                    'name with a hyphen as Q("a-b"), and a range of columns in full.'
                )
            sign = self.take("+", "-")
        return _TermSum(terms, intercept, tuple(random))

    def product(self) -> _TermSum:
        left = self.interaction()
        while symbol := self.take("*", "/"):
            right = self.interaction()
            if symbol == "*":
                terms = [*left.terms.values(), *right.terms.values(), *self.crossed(left, right)]
            else:
                # In (a + b)/c, c is nested in the combinations of a and b.
                whole = left._replace(terms=_keyed([left.side().codes]))
                terms = [*left.terms.values(), *self.crossed(whole, right)]
            left = _TermSum(_keyed(terms))
        return left

    def interaction(self) -> _TermSum:
        left = self.power()
        while self.take(":"):
            left = _TermSum(_keyed(self.crossed(left, self.power())))
        return left

    def crossed(self, left: _TermSum, right: _TermSum) -> list[Codes]:
        if any(part.intercept or part.random or not part.terms for part in (left, right)):
            self.fail("a constant or a random term cannot interact with anything. Arithmetic goes inside I().")
        shared = set(left.side().codes) & set(right.side().codes)
        if shared and min(len(left.terms), len(right.terms)) == 1:
            self.fail(f"{min(shared)} times itself would vanish. Write a square as I({min(shared)}**2).")
        check_parameters(len(left.terms) * len(right.terms) // 8)  # no term is repeated so often
        return [a + b for a in left.terms.values() for b in right.terms.values()]

    def power(self) -> _TermSum:
        start, base = self.at, self.atom()
        if not self.take("**"):
            return base
        exponent = self.expression()
        if len(base.terms) < 2 or not exponent.isdecimal() or not int(exponent):
            self.fail(f"outside I(), ** only crosses several terms. Write a power as I({self.since(start)}).")
        terms = base.terms
        for _ in range(1, min(int(exponent), len(base.terms))):
            terms = _keyed([*terms.values(), *self.crossed(base, base._replace(terms=terms))])
        return _TermSum(terms)

    def atom(self) -> _TermSum:
        if self.take("("):
            inner = self.sum()
            if bar := self.take("|", "||"):
                if inner.random or not (inner.terms or inner.side().intercept):
                    self.fail("a random term needs effects before its '|', as in (1 + t | id).")
                inner = _TermSum({}, None, tuple(RandomTerm(inner.side(), g, bar == "|") for g in self.groupings()))
            if not self.take(")"):
                self.fail("a ')' is missing.")
            return inner
        code = self.expression()
        if code in ("0", "1"):
            return _TermSum({}, code == "1")
        if isinstance(tree(code), ast.Constant):
            self.fail(f'{code} is no term. Arithmetic goes inside I(), and an unusual column name inside Q("...").')
        return _TermSum({frozenset([code]): (code,)})

    def expression(self) -> str:
        """Read Python up to the next operator outside brackets, and space it as patsy does."""
        start, depth = self.at, 0
        while (token := self.peek()) and (depth or token not in (*_OPERATORS, ")")):
            depth += (token in "([{") - (token in ")]}")
            self.at += 1
        if self.at == start:
            self.fail(
                "write 'not' as I(b == 0)." if token == "~" else f"a term is missing before {token or 'the end'}."
            )
        if depth:
            self.fail("its brackets do not match.")
        code = self.since(start).replace("\n", " ")
        if code == ".":
            self.fail("'.' does not stand for the other columns. List them, as in 'y ~ ' + ' + '.join(names).")
        tree(code)
        return code if code.isidentifier() else patsy.EvalFactor(code).code
