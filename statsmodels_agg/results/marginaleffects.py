"""What the marginaleffects package needs in order to give the right numbers for a fit."""

import inspect
from types import SimpleNamespace
from typing import Any

import pandas as pd

from statsmodels_agg.design.outcome import label
from statsmodels_agg.errors import UnsupportedError


class _RowsAsMatrix:
    """Rows that marginaleffects can slice as a matrix, and that reach the model's `predict` as a frame."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.shape = frame, frame.shape

    def __getitem__(self, rows: slice) -> "_RowsAsMatrix":
        return _RowsAsMatrix(self.frame.iloc[rows])

    def to_numpy(self) -> pd.DataFrame:
        return self.frame


def design_rows(weights: str | None, rows: Any) -> tuple[None, Any]:
    """Stand in for the design matrix of a Polars frame, which marginaleffects would otherwise build with patsy.

    It would learn splines afresh from those rows. `weights` is the column that weighted the fit, if one did.
    """
    if weights is not None and _averages_without_weights():
        raise UnsupportedError(
            f"The fit is weighted, and marginaleffects would ignore that in its averages. Give it wts={weights!r}, "
            "or use the results' margins()."
        )
    return None, _RowsAsMatrix(rows.to_pandas())


def _averages_without_weights() -> bool:
    """Read the call that is under way, since its adapters are not told about weights. In doubt, say yes."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        options = frame.f_locals
        if frame.f_globals.get("__package__") == "marginaleffects" and frame.f_code.co_name in (
            "predictions",
            "comparisons",
        ):
            averaging = options.get("by", True) is not False or "avg" in str(options.get("comparison"))
            return averaging and options.get("wts") is None
    return True


def marginaleffects_model(results: Any) -> Any:
    """Return a fit as a model of the marginaleffects package, as in ``avg_slopes(marginaleffects_model(res))``.

    Its ``group`` is then the outcome's level. The results themselves serve too, with the level's position as ``group``,
    but not for effects with splines or ``center()``, and under Polars 2 only if every covariate is an integer.
    """
    import polars as pl
    from marginaleffects.statsmodels import ModelStatsmodels

    schema = results.schema
    if schema.formula is None or schema.random or results.model.exog is None:
        raise UnsupportedError(
            "marginaleffects needs one fit of a formula to exact rows in memory, without random or fixed effects. Use "
            "the results' margins()."
        )

    class ModelData(pl.DataFrame):
        """Its factors answer ``cat.get_categories()``, which marginaleffects calls and Polars 2 has removed."""

        def __getitem__(self, key: Any) -> Any:
            found = super().__getitem__(key)
            return FactorColumn(found) if isinstance(key, str) and found.dtype == pl.Enum else found

    class FactorColumn(pl.Series):
        cat: Any = property(lambda self: SimpleNamespace(get_categories=lambda: self.dtype.categories))

    class FitAdapter(ModelStatsmodels):
        def validation(self) -> None:
            """Take the place of checks that are written for patsy's formulas, and that fail under Polars 2."""
            vault = self.vault
            self.validate_coef()
            self.response_name, self.formula = schema.outcome.name, vault.formula
            vault.variable_names = [schema.outcome.name, *schema.variables]
            orders = {
                name: pl.Enum(order)
                for name, order in vault.pandas_categorical_orders.items()
                if vault.modeldata[name].dtype == pl.Categorical
            }
            vault.modeldata = ModelData(vault.modeldata.cast(orders))
            vault.variables_type = {column.name: _kind(column) for column in vault.modeldata}

        def get_predict(self, params: Any, newdata: Any) -> Any:
            found, labels = super().get_predict(params, newdata), [*map(label, schema.outcome.levels)]
            if "group" not in found.columns:
                return found
            levels = pl.col("group").cast(int).replace_strict(dict(enumerate(labels)), return_dtype=pl.Enum(labels))
            return found.with_columns(levels).sort("group", "rowid")

    return FitAdapter(results)


def _kind(column: Any) -> str:
    if not column.dtype.is_numeric():
        return "boolean" if column.dtype.to_python() is bool else "character"
    if ((column == 0) | (column == 1)).all():
        return "binary"
    return "integer" if column.dtype.is_integer() else "numeric"
