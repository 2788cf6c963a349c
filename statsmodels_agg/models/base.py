"""What the models share: construction, the likelihood's methods, and fitting."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from statsmodels_agg._keywords import check_choice, check_keywords, keywords_of
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import capture_namespace
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import SeparationError, UnsupportedError, listing, warn
from statsmodels_agg.estimation.bias_reduction import check_reducible, pseudo_count_variance, reduce_bias
from statsmodels_agg.estimation.incidental import FEWEST_COLUMNS, REMEDIES, check_dummies
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.io.saved import Saveable, from_plain, to_plain
from statsmodels_agg.kinds.arrays import array_dataset
from statsmodels_agg.kinds.dataset import Assessment, Dataset, Facts
from statsmodels_agg.kinds.dispatch import to_dataset
from statsmodels_agg.kinds.rows import SampleDataset
from statsmodels_agg.kinds.suppressed import admitting_suppressed, with_suppressed_cells
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows, column_ranges
from statsmodels_agg.limits import check_memory, check_parameters
from statsmodels_agg.models import bayes, penalised
from statsmodels_agg.models.holding import Call, Holding, Lookups, Unavailable
from statsmodels_agg.models.optimisers import OPTIMISER_OPTIONS, choose_optimiser
from statsmodels_agg.models.saving import schema_contents, stored_schema
from statsmodels_agg.results import prediction
from statsmodels_agg.results.absorbed import AbsorbedResults
from statsmodels_agg.results.base import LikelihoodRecord, LogitResults, LogitResultsWrapper
from statsmodels_agg.results.labels import Labels, RepeatedScores
from statsmodels_agg.results.multilevel import MultilevelResults

Self = TypeVar("Self", bound="LogitModel")

DATA_OPTIONS = ("levels", "freq_weights", "sampling_weights", "offset", "subset", "missing", "suppressed")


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
        request, family_options = cls._split(
            formula, names, options, ("within", "omitted", "bias_correction", "quadrature")
        )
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

    def _objective(self) -> Likelihood:
        """Return the objective as a function of the reported parameters."""
        return self.dataset.objective(self.family.uncentred())

    def loglike(self, params: Any) -> float:
        """Return the weighted log-likelihood; -inf where the cuts are out of order."""
        return self._objective().evaluate(self._vector(params), 0).value

    def score(self, params: Any) -> FloatArray:
        """Return the gradient of `loglike`."""
        return self._objective().evaluate(self._vector(params), 1).score

    def hessian(self, params: Any) -> FloatArray:
        """Return the second derivatives of `loglike`."""
        return self._objective().evaluate(self._vector(params), 2).hessian

    def nloglike(self, params: Any) -> float:
        """Return minus `loglike`."""
        return -self.loglike(params)

    def information(self, params: Any) -> FloatArray:
        """Return the observed information, which is minus `hessian`."""
        return -self.hessian(params)

    def hessian_factor(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("The Hessian of several cuts or equations is no weighted X'X. Use hessian(params).")

    def expandparams(self, params: Any) -> NoReturn:
        raise UnsupportedError("Parameters cannot be held fixed. To fix a slope, put its term in offset=.")

    reduceparams = expandparams

    def loglikeobs(self, params: Any) -> FloatArray:
        """Return each row's or cell's weighted share of `loglike`."""
        objective = self._objective()
        return objective.term.unit_weights * objective.log_probabilities(self._vector(params))

    def score_obs(self, params: Any) -> FloatArray:
        """Return each row's or cell's weighted share of `score`, as a row."""
        if (rows := self.dataset.exact_rows) is not None:
            check_memory(16 * len(rows) * self.family.size, "The scores of all rows", "Use fit's cov_type= for errors.")
        blocks = self._objective().score_blocks(self._vector(params))
        return np.concatenate([scores * weights[:, None] for scores, weights in blocks])

    def jac(self, params: Any) -> FloatArray:
        """Return `score_obs` for statsmodels' sandwich functions, which look for this name first."""
        scores = self.score_obs(params)
        return scores if len(scores) == self.facts.nobs else RepeatedScores.of(scores, self.facts.nobs)

    def predict(self, params: Any, exog: Any = None, *, offset: Any = None, which: str = "prob") -> FloatArray:
        """Return probabilities at `params`, with a column per level.

        `exog` is new data as for the results' `predict` or, if it is an array, a design matrix. The cumulative model
        accepts one leading column of ones, which other packages add.
        """
        if self._absorbs:
            raise UnsupportedError("The parameters alone leave out the absorbed effects. Use the results' predict.")
        family, vector = self.family.uncentred(), self._vector(params)
        columns = list(family.columns)
        if (
            self.formula is not None
            and isinstance(exog, pd.DataFrame)
            and list(exog) in (columns, ["Intercept", *columns])
        ):
            exog = exog.to_numpy(float)
        if not isinstance(exog, np.ndarray) or exog.dtype.names:
            dataset = self.held_dataset if exog is None else None
            return prediction.predict(self.schema, dataset, family, vector, exog, offset, which).to_numpy()
        if exog.ndim == 2 and exog.shape[1] == len(columns) + 1 and (exog[:, 0] == 1).all():
            exog = exog[:, 1:]
        return prediction.predict(self.schema.of_matrices(), None, family, vector, exog, offset, which).to_numpy()

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int | None = None,
        *,
        disp: bool = False,
        cov_type: str | None = None,
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        bias_reduction: bool = False,
        full_output: bool = True,
        **optimiser_options: Any,
    ) -> LogitResultsWrapper:
        """Maximise the likelihood.

        Parameters
        ----------
        start_params : array, optional
        method : str
            "newton", or one of statsmodels' optimisers, such as "bfgs"; Newton then confirms its answer.
        maxiter : int, optional
        disp : bool
            Print how the optimiser ended.
        cov_type : {"nonrobust", "HC0", "HC1", "cluster", "survey", "replicate"}, optional
            The default is "survey" with sampling weights, a sandwich where the objective is no likelihood, and
            otherwise "nonrobust".
        cov_kwds : dict, optional
            "cluster" takes ``groups`` (one column, or a list of two) and ``use_correction`` (the factor G/(G-1)).
            "survey" takes ``groups``, ``strata``, ``fpc`` and ``lonely``. "replicate" takes ``weights`` (columns, or a
            pattern), ``method``, ``rho`` and ``mse``. A column may be given by name.
        use_t : bool, optional
            By default t is used when the covariance rests on groups, and the normal otherwise.
        bias_reduction : bool
            Use Firth's mean bias reduction, which gives finite estimates under separation. It needs exact rows, and
            its errors rest on the expected information.
        full_output : bool
            Accepted as in statsmodels; `mle_retvals` is always filled.

        Raises
        ------
        CollinearityError, SeparationError
            When the data do not determine the estimates. Both name the terms.
        """
        if optimiser_options:
            check_keywords(optimiser_options, keywords_of(LogitModel.fit) | OPTIMISER_OPTIONS, "fit()")
        dataset = self.dataset
        spec = CovarianceSpec.parse(dataset.default_cov_type(self.family) if cov_type is None else cov_type, cov_kwds)
        optimiser = with_centred_scale(choose_optimiser(method, maxiter, bool(disp), optimiser_options))
        check_choice("bias_reduction", bias_reduction, (False, True))
        if bias_reduction:
            dataset.check_method("bias_reduction")
            check_reducible(dataset.objective(self.family), method)
            optimiser = partial(reduce_bias, unit=self.facts.mean_weight, maxiter=maxiter)
        start = None if start_params is None else self.family.to_theta(self._vector(start_params, "start_params"))
        estimate = self._maximise(start, optimiser)
        if disp:
            ending = "Converged" if estimate.converged else "Stopped"
            print(f"{ending} after {estimate.iterations} iterations, with log-likelihood {estimate.value:.6f}.")
        return self.report(estimate, spec, method=method, use_t=use_t, bias_reduction=bool(bias_reduction))

    def _maximise(self, start: FloatArray | None, optimiser: Optimiser) -> Estimate:
        """Fit, minding the factors with so many levels that they are really groups."""
        factors, call = self.schema.design.factors, self.holding.call
        groups = {
            ":".join(name for code in term.codes for name in factors[code].expression.variables): term.columns
            for term in (self.schema.design.terms if call else ())
            if len(term.columns) >= FEWEST_COLUMNS and all(factors[code].kind == "categorical" for code in term.codes)
        }
        try:
            estimate = self.dataset.maximise(self.family, start, optimiser)
        except SeparationError as error:
            for name, columns in groups.items():
                if {self.family.names[i] for i in self.family.slope_positions[:, columns].flat} & {*error.parameters}:
                    advice = f"{error} If {name!r} forms groups: {REMEDIES.format(name=name)}"
                    raise SeparationError(advice, error.parameters, error.supremum) from None
            raise
        plain = (
            isinstance(estimate.objective, Likelihood) and estimate.objective.term.is_rows and not estimate.penalised
        )
        if call and call.options.get("bias_correction", True) and plain and estimate.converged:
            for name, columns in groups.items():
                check_dummies(estimate, name, columns, self.facts.level_totals, self.facts.mean_weight)
        return estimate

    def report(self, estimate: Estimate, spec: CovarianceSpec, **settings: Any) -> LogitResultsWrapper:
        """Check an estimate of this model, and return it as results with the covariance that `spec` asks for."""
        assessment = self.dataset.assess(estimate) if estimate.converged else Assessment()
        notes = [*self.schema.notices, *assessment.notes, *self._remarks(estimate, spec)]
        if not estimate.converged:
            notes.append(f"The fit did not converge in {estimate.iterations} iterations; these are not the estimates.")
            warn(notes[-1], ConvergenceWarning)
        covariance = self.dataset.covariance(estimate, spec)
        if settings.get("bias_reduction") and spec.kind != "nonrobust":
            extra = pseudo_count_variance(estimate, self.facts.mean_weight)
            covariance = replace(covariance, matrix=covariance.matrix + extra)
        record = LikelihoodRecord(
            theta=estimate.theta,
            llf=estimate.value,
            converged=estimate.converged,
            iterations=estimate.iterations,
            notes=tuple(filter(None, notes)),
            diagnostics=assessment.figures,
            covariance=covariance,
            cov_spec=spec,
            **settings,
        )
        return LogitResultsWrapper(self._results_class().of(self._as_fitted(), record, estimate))

    def _results_class(self) -> type[LogitResults]:
        return AbsorbedResults if self._absorbs else MultilevelResults if self.schema.random else LogitResults

    @property
    def _absorbs(self) -> bool:
        return bool(self.schema.formula and self.schema.formula.absorbed)

    def _as_fitted(self: Self) -> Self:
        """Return the model of a new fit. A loaded one has since estimated its density inside brackets afresh."""
        dataset = self.dataset
        if dataset.schema is self.schema or not isinstance(dataset, SampleDataset):
            return self
        model = copy(self)
        model._describe(dataset.schema, dataset.facts, self.holding)
        return model

    def _remarks(self, estimate: Estimate, spec: CovarianceSpec) -> list[str]:
        """Return the family's own sentences for the summary."""
        return []

    fit_regularized = penalised.fit_regularized
    regularization_path = penalised.regularization_path
    fit_bayes = bayes.fit_bayes


def centre_of(dataset: Dataset) -> FloatArray:
    """Return the mid-range of each column that lies far from zero, and zero for the rest."""
    low, high = dataset.representative.column_ranges
    middle = low / 2 + high / 2
    return np.where(np.abs(middle) > high - low, middle, 0.0)


def centred_columns(dataset: Dataset) -> tuple[FloatArray, int | None]:
    """Return the centre of a model that has no cuts, and the position of its column of ones."""
    design = dataset.schema.design
    if not design.columns:
        raise ValueError("The model has no columns; it needs at least a constant.")
    if dataset.schema.formula is None:
        low, high = dataset.representative.column_ranges
        ones = np.flatnonzero((low == 1) & (high == 1)).tolist()
    else:
        ones = [j for j, recipe in enumerate(design.recipes) if not recipe]
    # Only an intercept can absorb a shift in a column.
    centre = centre_of(dataset) if ones else np.zeros(len(design.columns))
    centre[ones[:1]] = 0.0
    return centre, ones[0] if ones else None


def scale_centre_of(dataset: Dataset) -> tuple[float, ...]:
    """Return the mid-range of each column of z that does not reach zero, and zero for the rest."""
    if (z := dataset.representative.z) is None:
        return ()
    low, high = column_ranges(z)
    return tuple(np.where((low > 0) | (high < 0), (low + high) / 2, 0.0))
