"""One Python expression in a formula, such as ``np.log(income)`` or ``bs(age, df=4)``."""

import builtins
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design.binned import binned
from statsmodels_agg.design.namespace import Names
from statsmodels_agg.design.syntax import calls_inside, mentions, needed_names
from statsmodels_agg.design.transforms import Arguments, Transforms, memorize
from statsmodels_agg.design.values import Value, is_numeric, missing_rows, to_numbers, to_value

#: A DataFrame, or a dict of Series that share an index.
Frame: TypeAlias = pd.DataFrame | Mapping[str, Any]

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
    guarded : tuple of str
        The variables without which a row is missing, even where the result would not show it, as in ``I(x > 0)``.
    program : str or None
        `code` with the transforms named; None when the expression is just its one variable.
    lessons : tuple of dict
        For each pass over the data, the code that feeds each transform learnt in that pass.
    """

    code: str
    variables: tuple[str, ...]
    guarded: tuple[str, ...] = ()
    program: str | None = None
    names: Names = field(default_factory=Names)
    transforms: Transforms = field(default_factory=Transforms)
    lessons: tuple[dict[str, str], ...] = ()

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls(name, (name,))

    @classmethod
    def parse(cls, code: str, namespace: Mapping[str, Any], columns: Collection[Any]) -> "Expression":
        """Resolve each name against the columns, the caller's names, patsy and Python, in that order."""
        if code.isidentifier() and code in columns:
            return cls.column(code)
        read, called = mentions(code)
        variables = tuple(name for name in read if name in columns)
        names, functions = Names(), {}
        for name in (*called, *(name for name in read if name not in columns)):
            found = namespace.get(name, names)
            if name != "binned" and found is not names and (name not in called or callable(found)):
                names[name] = found
            elif name not in _PATSY and name != "binned" and not (hasattr(builtins, name) and name != code):
                raise ValueError(
                    f"The formula uses {name!r}, which is neither a column nor a defined name."
                    + suggestion(name, columns)
                )
            if hasattr(function := names.get(name, _PATSY.get(name)), "__patsy_stateful_transform__"):
                functions[name] = function
        plain = code in (f"C({name})" for name in variables)
        needed = set() if plain else needed_names(code)
        guarded = tuple(name for name in variables if name in needed)
        if "binned" in called:
            _check_binned(code, stateful=bool(functions))
        if not functions:
            return cls(code, variables, guarded, code, names)
        state: dict[str, Any] = {}
        patsy.EvalFactor(code).memorize_passes_needed(state, patsy.EvalEnvironment([functions]))
        lessons = tuple({name: state["memorize_code"][name] for name in sorted(names)} for names in state["pass_bins"])
        kept = Names({name: value for name, value in names.items() if name not in functions})
        return cls(code, variables, guarded, state["eval_code"], kept, Transforms.fresh(state["transforms"]), lessons)

    @property
    def is_plain(self) -> bool:
        """Whether it has the values of its one variable, as ``x``, ``Q("x")`` and ``C(x, Sum)`` do."""
        name = re.escape(self.variables[0]) if self.variables else "(?!)"
        variable = rf"""(?:{name}|Q\((?:"{name}"|'{name}')\))"""
        return bool(re.fullmatch(rf"{variable}|C\({variable}(?:,.*)?\)", self.code))

    def evaluate(self, frame: Frame) -> Value:
        """Return the value on each row. With stateful transforms, they must be learnt and the rows complete."""
        result = frame[self.variables[0]] if self.program is None else self._run(self.program, frame)
        if np.isscalar(result) or result is None or callable(result):
            raise ValueError(f"{self.code!r} in the formula must give one value for each row.")
        return to_value(result, self.code)

    def missing_inputs(self, frame: Frame) -> list[BoolArray]:
        """Return masks of the rows that are missing whatever `evaluate` would give for them."""
        masks = [pd.isna(np.asarray(frame[name])) for name in self.guarded if np.ndim(frame[name]) == 1]
        return masks + [missing_rows(value) for value in self.transform_inputs(frame)]

    def transform_inputs(self, frame: Frame) -> list[Value]:
        """Return what the innermost stateful transforms would learn from."""
        lessons = self.lessons[0] if self.lessons else {}
        calls = (self._run(lesson, frame, **{name: Arguments}) for name, lesson in lessons.items())
        return [to_value(args[0], self.code) for args, _ in calls if args]

    def learn(self, chunks: Callable[[], Iterable[tuple[Frame, FloatArray | None]]]) -> "Expression":
        """Return a copy whose transforms have seen all the chunks of (complete rows, frequency weights)."""
        learnt = replace(self, transforms=Transforms.fresh(self.transforms))
        for lessons in self.lessons:
            for frame, weights in chunks():
                for name, lesson in lessons.items():
                    args, kwargs = learnt._run(lesson, frame, **{name: Arguments})
                    memorize(learnt.transforms[name], args, kwargs, weights)
            for name in lessons:
                learnt.transforms[name].memorize_finish()
        return learnt

    def _run(self, program: str, frame: Frame, **overrides: Any) -> Any:
        columns = {name: frame[name] for name in self.variables}
        if not self.code.startswith("C("):
            # Integers are kept where they may be indices or bits, and wherever nothing multiplies them.
            floats = "*" in self.code and not set("[&|^") & set(self.code)
            columns = {name: _plain_numbers(column, floats) for name, column in columns.items()}
        scope = {**_PATSY, **self.names, **self.transforms, **overrides, **columns, "binned": binned}
        scope["Q"] = scope.__getitem__
        try:
            # An infinite result is an open end of a bracket, as from log(0), or else gets an error of its own.
            with np.errstate(divide="ignore"):
                return eval(program, scope)
        except Exception as error:
            raise ValueError(f"{self.code!r} in the formula cannot be evaluated: {error}") from error


def _plain_numbers(column: Any, floats: bool) -> Any:
    """Give numbers a type in which arithmetic works and cannot wrap around: float64, or int64 unless `floats`."""
    if not isinstance(column, pd.Series) or not is_numeric(column) or column.dtype == np.float64:
        return column
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu" and not floats:
        return column if column.dtype.itemsize == 8 else column.astype(np.int64)
    return pd.Series(to_numbers(column), column.index, name=column.name)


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
