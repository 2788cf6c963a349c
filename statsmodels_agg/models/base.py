"""The base of the models: how one is built, described and saved. Its other methods come from the modules beside it."""

from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel

from statsmodels_agg._keywords import check_keywords
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import capture_namespace
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.request import DATA_OPTIONS, FORMULA_OPTIONS, Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import UnsupportedError, listing, warn
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.io.saved import Saveable, from_plain, to_plain
from statsmodels_agg.kinds.arrays import array_dataset
from statsmodels_agg.kinds.dataset import Dataset, Facts
from statsmodels_agg.kinds.dispatch import to_dataset
from statsmodels_agg.kinds.rows import SampleDataset
from statsmodels_agg.kinds.suppressed import admitting_suppressed, with_suppressed_cells
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.limits import check_parameters
from statsmodels_agg.models import bayes, fitting, likelihood, penalised
from statsmodels_agg.models.holding import Call, Holding, Lookups, Unavailable
from statsmodels_agg.models.saving import schema_contents, stored_schema
from statsmodels_agg.results.absorbed import AbsorbedResults
from statsmodels_agg.results.base import LogitResults
from statsmodels_agg.results.labels import Labels
from statsmodels_agg.results.multilevel import MultilevelResults

Self = TypeVar("Self", bound="LogitModel")


class LogitModel(Saveable, GenericLikelihoodModel):
    """The base of the models. A subclass names its family and builds it; the data select the likelihood.

    Parameters
    ----------
    endog : array
        The outcome, or a matrix with a column of counts for each of its levels.
    exog : array or DataFrame
        The covariates. A float matrix is not copied, so leave it unchanged while the model is in use.
    levels : list, optional
        The outcome's levels in order. Numbers and ordered categoricals need none.
    freq_weights : column name, Series or array, optional
        The number of identical rows that each row stands for.
    suppressed : (int, int), optional
        The lowest and highest count that an empty cell of the counts or of `freq_weights` may hold.
    sampling_weights : column name, Series or array, optional
        Survey weights. They make ``cov_type="survey"`` the default.
    offset : column name, Series or array, optional
        Added to x'beta in every equation.
    subset : condition, column name, Series or array, optional
        True for the rows to use, as in ``"female == 1 and age < 65"``.
    missing : {"raise", "drop"}
        The default is "raise" for arrays and "drop" for formulas.

    Notes
    -----
    A Series is aligned by its index; an array must have a value for every row.
    """

    #: The `Family.key` of the model.
    family_key: ClassVar[str]
    #: The model's name at the top of a summary.
    title: ClassVar[str]
    #: The keywords of `_family`, and those beyond the usual that go to the `Request`.
    _family_options: ClassVar[tuple[str, ...]] = ()
    _request_options: ClassVar[tuple[str, ...]] = ()
    #: The parts of a formula that the model handles; see `Formula.check_parts`.
    _accepts: ClassVar[tuple[str, ...]] = ()

    def __init__(self, endog: Any, exog: Any = None, **options: Any) -> None:
        request, family_options = self._split("", {}, {"missing": "raise", **options}, ())
        request = admitting_suppressed(request)
        self._attach(with_suppressed_cells(array_dataset(endog, exog, request), request), family_options)

    @classmethod
    def from_formula(cls: type[Self], formula: str, data: Any, *, eval_env: Any = 0, **options: Any) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            In patsy's language. It sees the caller's names, and ``binned(lo, hi)``.
        data : frame, path, glob, Dask frame or summary
            A frame gives the exact likelihood, and so do files and Dask frames, in bounded memory. The results of
            `histogram`, `marginal_histograms` and `aggregate` give their own likelihoods.
        eval_env : int or mapping
            Where to look for the caller's names: that many frames further up, or in the mapping.
        within : {"smooth", "uniform"}
            The density inside a bin or bracket.
        omitted : {"integrate", "rescale", "independent", "ignore"}
            How marginal histograms adjust for the covariates that a margin leaves out.
        bias_correction : bool
            Whether a fit with absorbed effects, ``y ~ x | person + year``, is corrected for the bias that they cause.
            False gives the plain maximum-likelihood fit, as with a dummy for every group.
        quadrature : int, optional
            The adaptive Gauss-Hermite points for each random effect, as in ``y ~ x + (1 | id)``; 1 is Laplace's
            approximation. The default adds points until the answer settles, and is Laplace's for crossed factors.
        **options
            As for the class.
        """
        names = Lookups(capture_namespace(eval_env))
        request, family_options = cls._split(formula, names, options, FORMULA_OPTIONS)
        model = cls.from_dataset(cls._to_dataset(data, request), **family_options)
        model.holding.call = Call.of(formula, data, model.dataset, names.found, options)
        return model

    _to_dataset = staticmethod(to_dataset)

    @classmethod
    def from_dataset(cls: type[Self], dataset: Dataset, **family_options: Any) -> Self:
        """Build the model on data that are already prepared for its family."""
        model = cls.__new__(cls)
        model._attach(dataset, family_options)
        return model

    @classmethod
    def _split(
        cls, formula: str, namespace: Any, options: dict[str, Any], extra: tuple[str, ...]
    ) -> tuple[Request, dict[str, Any]]:
        for_request = (*DATA_OPTIONS, *cls._request_options, *extra)
        check_keywords(options, (*for_request, *cls._family_options), cls.__name__)
        given = {key: value for key, value in options.items() if key in (*for_request, "nonparallel")}
        request = Request(formula, namespace, cls.family_key, accepts=cls._accepts, **given)
        return request, {key: value for key, value in options.items() if key in cls._family_options}

    def _attach(self, dataset: Dataset, family_options: dict[str, Any]) -> None:
        """Take the place of statsmodels' constructor, which would copy and decompose the data."""
        self._describe(dataset.schema, dataset.facts, Holding(dataset))
        self.schema.check(ordered=Family.named(self.family_key).ordered)
        for notice in self.schema.notices:
            warn(notice)
        family = self._family(dataset, **family_options)
        if self.schema.offset and (offset := dataset.representative.offset) is not None:
            family = replace(family, typical_offset=float(np.median(offset[:: 1 + offset.size // 10_000])))
        dataset = dataset.for_family(family)
        self._describe(dataset.schema, dataset.facts, Holding(dataset))
        self._set_family(dataset.extended(family))

    def _describe(self, schema: Schema, facts: Facts, holding: Holding) -> None:
        self.schema, self.facts, self.holding = schema, facts, holding
        self.formula = None if schema.formula is None else schema.formula.text
        self.levels = list(schema.outcome.observed)

    def _family(self, dataset: Dataset, **options: Any) -> Family:
        raise TypeError("LogitModel is a base class; use CumulativeLogit, MultinomialLogit or OneVsRestLogit.")

    def _set_family(self, family: Family) -> None:
        check_parameters(family.size)
        if len(set(family.names)) < family.size:
            names = pd.Index(family.names)
            raise ValueError(f"Two parameters would be called {listing(names[names.duplicated()])}; rename a column.")
        if not self.dataset.serves(family):
            raise UnsupportedError(
                f"{type(self).__name__} cannot be fitted to these data (likelihood: {self.facts.likelihood}). Fit the "
                "rows, in a frame or in files."
            )
        self._name_parameters(family)

    def _name_parameters(self, family: Family) -> None:
        self.family = family
        self.data = Labels(self.schema.outcome.name, family.names, self._frame)
        self.nparams, self.k_extra = family.size, 0
        self.k_constant = int(family.positions("intercept").size > 0)
        constants = family.positions("cut").size if family.ordered else len(family.equations)
        constants += family.positions("sd", "corr").size
        self.df_model, self.df_resid = max(family.size - constants, 0), self.facts.nobs - family.size
        self._data_attr: list[str] = []
        self._init_keys: list[str] = []

    def with_family(self: Self, family: Family) -> Self:
        """Return a model of the same data with other parameters, such as more non-parallel terms."""
        model = copy(self)
        model._set_family(family)
        return model

    def without_data(self: Self) -> Self:
        model = copy(self)
        model.holding, model.data = Holding(), Labels(self.schema.outcome.name, self.family.names)
        return model

    def contents(self) -> dict[str, Any]:
        described = {
            "family": self.family.state(),
            "schema": schema_contents(self.schema),
            "facts": to_plain(self.facts),
        }
        return {**described, "data": self.holding.contents()}

    @classmethod
    def from_contents(cls: type[Self], contents: dict[str, Any], trusted: bool) -> Self:
        model, family = cls.__new__(cls), Family.from_state(contents["family"])
        schema, model.trusted = stored_schema(contents["schema"], trusted), trusted
        model._describe(schema, from_plain(Facts, contents["facts"]), Holding(saved=contents["data"]))
        shapes = {len(family.columns), len(schema.design.columns), *family.centre.shape, *family.free.shape}
        n_scale = len(schema.scale.columns) if schema.scale else 0
        if len(shapes) > 1 or len(family.levels) != len(model.levels) or len(family.scale_columns) != n_scale:
            raise ValueError("its parameters do not match its formula")
        model._name_parameters(family)
        return model

    @property
    def held_dataset(self) -> Dataset | None:
        """The data, unless they were removed. A loaded model rebuilds them here."""
        return self.holding.get(self)

    @property
    def dataset(self) -> Dataset:
        if (dataset := self.held_dataset) is None:
            raise UnsupportedError("This needs the data, which were removed from these results.")
        if isinstance(dataset, Unavailable):
            dataset.refuse()
        return dataset

    @property
    def _held_rows(self) -> Rows | None:
        return None if (dataset := self.held_dataset) is None else dataset.exact_rows

    @property
    def row_mask(self) -> RowMask | None:
        """Which rows of the user's table are complete and selected, while a table in memory is held."""
        return dataset.sample.mask if isinstance(dataset := self.held_dataset, SampleDataset) else None

    @property
    def endog(self) -> IntArray | None:
        """The outcome's position in `levels`, when the data are rows in memory."""
        return None if (rows := self._held_rows) is None else rows.y

    @property
    def exog(self) -> FloatArray | None:
        """The design matrix, when the data are rows in memory. A factor's many dummies are written out on each call."""
        return None if (rows := self._held_rows) is None else rows.written_out().x

    @property
    def freq_weights(self) -> FloatArray:
        """The observations behind each row of `score_obs`, by which statsmodels' sandwich functions divide."""
        try:
            return self.dataset.frequencies()
        except UnsupportedError as error:
            raise AttributeError(str(error)) from None

    def _frame(self) -> pd.DataFrame:
        return self.dataset.frame()

    @property
    def has_constant(self) -> bool:
        """Whether the model contains the null model of cuts or intercepts alone."""
        design = self.schema.design
        spanning = any(
            len(term.codes) == 1 and len(term.columns) == len(design.factors[term.codes[0]].levels)
            for term in design.terms
        )
        return spanning or self.family.positions("cut", "intercept").size > 0

    @property
    def term_positions(self) -> dict[str, IntArray]:
        """The positions in `params` of each formula term; those of the scale are named ``scale[term]``."""
        slopes, scales = self.family.slope_positions, self.family.positions("scale")
        positions = {term.name: np.unique(slopes[:, term.columns]) for term in self.schema.design.terms}
        scale_terms = self.schema.scale.terms if self.schema.scale else ()
        return positions | {f"scale[{term.name}]": scales[term.columns] for term in scale_terms}

    def initialize(self) -> None:
        """Do nothing: rank is checked on the Hessian, at no cost."""

    def _vector(self, params: Any, option: str = "params") -> FloatArray:
        names = list(self.family.names)
        if isinstance(params, pd.Series) and set(params.index) == set(names):
            params = params[names]
        vector = np.asarray(params, dtype=float)
        if vector.shape != (len(names),) or not np.isfinite(vector).all():
            raise ValueError(f"{option} needs {len(names)} finite numbers, for {listing(names)}.")
        return vector

    def _results_class(self) -> type[LogitResults]:
        return AbsorbedResults if self._absorbs else MultilevelResults if self.schema.random else LogitResults

    @property
    def _absorbs(self) -> bool:
        return bool(self.schema.formula and self.schema.formula.absorbed)

    def _remarks(self, estimate: Estimate, spec: CovarianceSpec) -> list[str]:
        """Return the family's own sentences for the summary."""
        return []

    loglike = likelihood.loglike
    nloglike = likelihood.nloglike
    loglikeobs = likelihood.loglikeobs
    score = likelihood.score
    score_obs = likelihood.score_obs
    jac = likelihood.jac
    hessian = likelihood.hessian
    information = likelihood.information
    hessian_factor = likelihood.hessian_factor
    expandparams = reduceparams = likelihood.expandparams
    predict = likelihood.predict

    fit = fitting.fit
    _maximise = fitting.maximise
    report = fitting.report
    fit_regularized = penalised.fit_regularized
    regularization_path = penalised.regularization_path
    fit_bayes = bayes.fit_bayes
