"""One Python expression in a formula, such as ``np.log(income)`` or ``bs(age, df=4)``."""

import builtins
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design import habits
from statsmodels_agg.design.binned import binned
from statsmodels_agg.design.operators import OPERATORS, compiled, widened
from statsmodels_agg.design.scope import Arguments, Names, Transforms, memorize
from statsmodels_agg.design.syntax import (
    calls_inside,
    check_meaning,
    functions,
    mentions,
    needed_names,
    only_compares,
    operands,
)
from statsmodels_agg.design.trust import check_allowed
from statsmodels_agg.design.values import Coded, Value, missing_rows, to_value
from statsmodels_agg.errors import UnsupportedError

#: A DataFrame, or a dict of Series that share an index.
Frame: TypeAlias = pd.DataFrame | Mapping[str, Any]

#: Whole numbers could wrap around inside these.
_MULTIPLIES = frozenset({"power", "pow", "square", "multiply", "mul", "prod"})
_OF_NUMBERS = frozenset({"center", "standardize", "scale", "bs", "cr", "cc", "te"})
_PATSY = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}


@dataclass(frozen=True, eq=False)
class Expression:
    """An expression, with the caller's objects and the stateful transforms that it uses.

    Attributes
    ----------
    code : str
        As patsy writes it in column names.
    variables : tuple of str
        The columns that it reads.
    required : tuple of str
        The variables without which a row is missing, even where the result would not show it, as in ``I(x > 0)``.
    program : str or None
        `code` with the transforms named; None when the expression is just its one variable.
    passes : tuple of dict
        For each pass over the data, the code that feeds each transform learnt in that pass.
    reads_other_rows : bool
        Whether it was found to on the fitted rows; see `design.other_rows`.
    labels : tuple
        How ``binned()`` read the labels of the fitted rows; see `Bracket`.
    """

    code: str
    variables: tuple[str, ...]
    required: tuple[str, ...] = ()
    program: str | None = None
    names: Names = field(default_factory=Names)
    transforms: Transforms = field(default_factory=Transforms)
    passes: tuple[dict[str, str], ...] = ()
    reads_other_rows: bool = False
    labels: tuple[tuple[str, float, float], ...] = ()

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls(name, (name,))

    @classmethod
    def parse(cls, code: str, namespace: Mapping[str, Any], columns: Collection[Any]) -> "Expression":
        """Resolve each name against the columns, the caller's names, patsy and Python, in that order."""
        if code.isidentifier() and code in columns:
            return cls.column(code)
        check_allowed(code, namespace, columns)
        habits.check_dotted_names(code, columns)
        check_meaning(code)
        read, called = mentions(code)
        variables = tuple(name for name in read if name in columns)
        names, stateful = Names(), {}
        for name in (*called, *(name for name in read if name not in columns)):
            found = namespace.get(name, names)
            if name != "binned" and found is not names and (name not in called or callable(found)):
                names[name] = found
            elif name != "binned" and (not (name in _PATSY or hasattr(builtins, name)) or name in operands(code)):
                raise ValueError(
                    f"The formula uses {name!r}, which is neither a column nor a defined name."
                    + (habits.advice_on_name(name, code, columns) or suggestion(name, columns))
                )
            if hasattr(function := names.get(name, _PATSY.get(name)), "__patsy_stateful_transform__"):
                stateful[name] = function
        plain = code in (f"C({name})" for name in variables)
        needed = set() if plain else needed_names(code)
        required = tuple(name for name in variables if name in needed)
        if "binned" in called:
            _check_binned(code, stateful=bool(stateful))
        if not stateful:
            return cls(code, variables, required, code, names)
        state: dict[str, Any] = {}
        patsy.EvalFactor(code).memorize_passes_needed(state, patsy.EvalEnvironment([stateful]))
        passes = tuple({name: state["memorize_code"][name] for name in sorted(names)} for names in state["pass_bins"])
        kept = Names({name: value for name, value in names.items() if name not in stateful})
        return cls(code, variables, required, state["eval_code"], kept, Transforms.fresh(state["transforms"]), passes)

    @property
    def is_plain(self) -> bool:
        """Whether it has the values of its one variable, as ``x``, ``Q("x")`` and ``C(x, Sum)`` do."""
        name = re.escape(self.variables[0]) if self.variables else "(?!)"
        variable = rf"""(?:{name}|Q\((?:"{name}"|'{name}')\))"""
        return bool(re.fullmatch(rf"{variable}|C\({variable}(?:,.*)?\)", self.code))

    def evaluate(self, frame: Frame) -> Value:
        """Return the value on each row. With stateful transforms, they must be learnt and the rows complete."""
        return to_value(self.result(frame), self.code)

    def result(self, frame: Frame) -> Any:
        """Return what Python gives for it."""
        result = frame[self.variables[0]] if self.program is None else self._run(self.program, frame)
        if np.isscalar(result) or result is None or callable(result) or getattr(result, "ndim", 1) == 0:
            raise ValueError(
                f"{self.code!r} in the formula must give one value for each row.{habits.advice(self.code)}"
            )
        if self.program is not None and self.variables:
            _check_order(self.code, result, frame[self.variables[0]])
        return result

    def check_new_data(self, frame: pd.DataFrame) -> None:
        for name in self.variables:
            if name not in frame.columns:
                raise ValueError(f"The new data lack the column {name!r}.{suggestion(name, frame.columns)}")
        if self.reads_other_rows:
            raise other_rows_error(self.code, "so it would mean something else on new data")

    def missing_inputs(self, frame: Frame) -> list[BoolArray]:
        """Return masks of the rows that are missing whatever `evaluate` would give for them."""
        masks = [pd.isna(np.asarray(frame[name])) for name in self.required if np.ndim(frame[name]) == 1]
        return masks + [missing_rows(value) for value in self.transform_inputs(frame)]

    def transform_inputs(self, frame: Frame) -> list[Value]:
        """Return what the innermost stateful transforms would learn from."""
        passes = self.passes[0] if self.passes else {}
        calls = (self._run(lesson, frame, **{name: Arguments}) for name, lesson in passes.items())
        values = [to_value(args[0], self.code) for args, _ in calls if args]
        labels = (level for value in values if isinstance(value, Coded) for level in value.levels)
        if any(isinstance(level, str) for level in labels) and functions(self.code) & _OF_NUMBERS:
            raise ValueError(f"{self.code!r} needs numbers, and is given labels. {habits.CODES}")
        return values

    def learn(self, chunks: Callable[[], Iterable[tuple[Frame, FloatArray | None]]]) -> "Expression":
        """Return a copy whose transforms have seen all the chunks of (complete rows, frequency weights)."""
        learnt = replace(self, transforms=Transforms.fresh(self.transforms))
        for passes in self.passes:
            for frame, weights in chunks():
                for name, lesson in passes.items():
                    args, kwargs = learnt._run(lesson, frame, **{name: Arguments})
                    memorize(learnt.transforms[name], args, kwargs, weights)
            for name in passes:
                learnt.transforms[name].memorize_finish()
        return learnt

    def _run(self, program: str, frame: Frame, **overrides: Any) -> Any:
        floats, labels = not _MULTIPLIES.isdisjoint(functions(self.code)), self.code.startswith("C(")
        columns = {name: frame[name] for name in self.variables}
        if not (labels and self.is_plain):
            use = partial(widened, floats=floats, labels=labels, compared=only_compares(self.code))
            columns = {name: use(column) for name, column in columns.items()}
        scope = {**_PATSY, **self.names, **self.transforms, **overrides, **columns, **OPERATORS}
        scope["Q"], scope["binned"] = lambda name: scope[str(name)], partial(binned, known=self.labels)
        try:
            # An infinite result is an open end of a bracket, as from log(0), or else gets an error of its own.
            with np.errstate(divide="ignore"):
                return eval(compiled(program), scope)
        except Exception as error:
            foreign = isinstance(error, AttributeError | TypeError) or "ambiguous" in str(error)
            advice = (habits.advice(self.code) or _advice_on_labels(columns)) if foreign else ""
            raise ValueError(f"{self.code!r} cannot be evaluated: {str(error).rstrip('.')}.{advice}") from error


def _advice_on_labels(columns: Mapping[str, Any]) -> str:
    labelled = [name for name, column in columns.items() if getattr(column, "dtype", None) == "category"]
    return "".join(f" {name!r} holds labels. {habits.CODES}" for name in labelled[:1])


def other_rows_error(code: str, consequence: str) -> UnsupportedError:
    return UnsupportedError(
        f"{code!r} depends on other rows than its own, {consequence}. Use center() or standardize(), write its "
        "constants (a mean, the edges of groups) into the formula, or compute it as a column first."
    )


def _check_order(code: str, result: Any, column: Any) -> None:
    """Refuse a result whose index shows that its rows moved, as those of ``x.groupby(id).rolling(3).mean()`` do."""
    if not (isinstance(result, pd.Series) and isinstance(column, pd.Series)) or len(result) != len(column):
        return
    own, rows = (index.get_level_values(-1) for index in (result.index, column.index))
    if not own.equals(rows) and not own.equals(pd.RangeIndex(len(own))):
        raise ValueError(f"{code!r} gives its values in another order than the rows. Compute it as a column first.")


def _check_binned(code: str, *, stateful: bool) -> None:
    if calls_inside(code, "binned"):
        raise ValueError(
            f"{code!r}: binned() cannot stand inside another expression. Transform its limits instead, as in "
            "binned(np.log(lo), np.log(hi))."
        )
    if stateful:
        raise ValueError(
            f"{code!r} would transform its two limits differently. Write the constants out, as in "
            "binned(lo - 40, hi - 40)."
        )
