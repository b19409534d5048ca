"""What `MLPClassifier` and `MLPRegressor` share: their way from the data to a trainer."""

from __future__ import annotations

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import column_or_1d

from catenary.data.checking import check_outputs, checked_targets, checked_weights
from catenary.data.columns import column_names
from catenary.data.examples import Examples
from catenary.data.pairing import Headers, paired
from catenary.data.reading import examples_of
from catenary.data.row_arrays import check_cost_arrays
from catenary.engines.dask_arrays import is_dask
from catenary.engines.inputs import as_numbers, as_params
from catenary.engines.sparse import is_sparse
from catenary.errors import DataError, DivergenceError
from catenary.fitting.fit import fit
from catenary.graph.primitives import Array
from catenary.models.costs import Cost, regularize, squared_error
from catenary.models.model import Model
from catenary.models.term import whole
from catenary.sklearn.mlp.arguments import Arguments
from catenary.sklearn.mlp.layered import PREPARED, require_finite
from catenary.sklearn.mlp.network import Network, as_activation, glorot, perceptron
from catenary.sklearn.mlp.solvers import Batches, Chance, QuasiNewton, Solver, SolverState
from catenary.sklearn.mlp.stopping import EpochCallback, split
from catenary.sklearn.mlp.stream import Stream, can_stream
from catenary.sklearn.pairing import paired_arguments, target_names
from catenary.training.first_order.optimizers import Adam, GradientDescent
from catenary.training.loop import Monitor, train
from catenary.training.objective import Objective
from catenary.training.trainer import State, Trainer

_MANY_STEPS = 100  # worth compiling for, as a search or a cross-validation fits again and again


class SolverError(DivergenceError, ValueError):
    """Divergence, as the `ValueError` that users of scikit-learn catch."""


class Perceptron(Arguments):
    _stream = cast("Stream | None", None)  # not annotated, since it is no argument

    # What a classifier and a regressor each define.

    def _learn_targets(self, y: Array) -> None:
        """Note, at the first fit, what the targets are."""

    def _check_targets(self) -> None:
        """Check what a file says the targets are."""

    def _targets(self, y: Array) -> Array:
        raise NotImplementedError

    def _head(self, Y: Array) -> tuple[int, str]:
        """The number of outputs, and the name of their activation."""
        raise NotImplementedError

    def _cost(self) -> Cost:
        raise NotImplementedError

    def _for_cost(self, Y: Array) -> Array:
        return Y

    def _weighted(self, examples: Examples, training: Examples) -> Examples:
        return examples

    def _split(self, examples: Examples, rng: np.random.RandomState) -> tuple[Array, Array]:
        return split(len(examples.Y), self.validation_fraction, None, False, rng)

    def _validation_score(self, model: Model, params: Array, held: Examples) -> float:
        raise NotImplementedError

    # Fitting.

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on the rows of `X`, which may be sparse.

        Given `X_val` and `y_val`, training stops early by the score on those, and uses all of `X`.
        """
        self._check_arguments()
        self._stream = None
        fresh = not (self.warm_start and hasattr(self, "coefs_"))
        with self._starting_over() if fresh else contextlib.nullcontext():
            examples, held = self._training_and_validation(
                fresh, X, y, sample_weight, X_val, y_val, sample_weight_val
            )
            return self._train(examples, held, incremental=False)

    @contextlib.contextmanager
    def _starting_over(self) -> Iterator[None]:
        """Forget the last fit, unless this one fails."""
        before = dict(vars(self))
        for name in [x for x in before if x.endswith("_") or x in ("_layers", "_momentum")]:
            delattr(self, name)
        try:
            yield
        except Exception:
            self.__dict__ = before
            raise

    def _training_and_validation(
        self, fresh: bool, X: Any, y: Any, weights: Any, X_val: Any, y_val: Any, weights_val: Any
    ) -> tuple[Examples, Examples | None]:
        """The rows to train on, and those that were given for validation."""
        X, y, weights = self._checked(X, y, weights, reset=fresh)
        self._learn_targets(y)
        examples, held = self._examples(X, y, weights), None
        if any(x is not None for x in (X_val, y_val, weights_val)):
            if X_val is None or y_val is None or self.solver == "lbfgs":
                raise ValueError("Give both X_val and y_val, with solver='adam' or 'sgd'.")
            try:
                held = self._examples(*self._checked(X_val, y_val, weights_val, reset=False))
            except ValueError as error:
                raise DataError(f"In X_val and y_val: {error}") from None
            held = self._weighted(held, examples)
        return self._weighted(examples, examples), held

    def _check_partial(self) -> bool:
        """Check the arguments for `partial_fit`, and say whether this is the first fit."""
        if self._stream and self._stream.suits(self):
            return False
        self._stream = None
        self._check_arguments()
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        return not hasattr(self, "coefs_")

    def _paired(self, X: Any, y: Any, weights: Any) -> tuple[Any, ...]:
        X, y, weights = paired_arguments(X, y, weights, self._target_names)
        if any(map(is_dask, (X, y, weights))):  # computed one by one, they may be shuffled apart
            X, y, weights, _ = paired(Headers(self._input_names), X, y, weights, load=True)
        return X, y, weights

    def _checked(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Array, Any]:
        if reset:
            self._input_names, self._target_names = column_names(X), target_names(y)
        X, y, weights = self._paired(X, y, weights)
        plain = not reset and self._is_plain(X) and type(y) is np.ndarray and y.shape == (len(X),)
        if not (
            plain and y.dtype.kind in "biufU" and (y.dtype.kind != "f" or np.isfinite(y).all())
        ):
            X, y = self._validated(X, y, multi_output=True, reset=reset)
        if hasattr(self, "feature_names_in_"):
            self._input_names = None  # scikit-learn checks these itself
        require_finite(X)
        y = y.toarray() if is_sparse(y) else y
        if y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        return X, y, weights

    def _examples(self, X: Any, y: Array, weights: Any) -> Examples:
        if weights is not None:
            weights = as_numbers(weights, "sample_weight")
            weights = weights if weights.ndim else np.full(len(y), weights)
            if not weights.any():
                raise DataError("Every sample weight is zero. Make some positive.")
            weights = checked_weights(weights, np.empty((len(y), 1)), "sample_weight")
        return Examples(X, self._targets(y), weights)

    def _train(self, examples: Examples, held: Examples | None, incremental: bool) -> Self:
        stream, self._stream = self._stream, None  # which an error would leave in disorder
        try:
            if stream and self._streams(stream, examples):
                self._stream = stream
            else:
                self._solve(examples, held, incremental)
        except DivergenceError as error:
            self.__dict__.pop("_momentum", None)  # it would ruin the next partial_fit too
            raise SolverError(
                "Training diverged: the solver produced non-finite or runaway weights. Lower "
                "learning_rate_init, or scale the data."
            ) from error
        return self

    def _streams(self, stream: Stream, examples: Examples) -> bool:
        """Take the stream's next epoch, if these rows are like its last."""
        objective, Y = stream.objective, self._for_cost(examples.Y)
        if not hasattr(self, "classes_"):  # whose codes need no check
            Y = checked_targets(objective.cost, self.n_outputs_, Y, len(Y), objective.dtype)
        if examples.weights is not None or not stream.loads(self, examples.X, Y):
            return False
        self._run(objective, stream.trainer, stream.state, 1, None)
        return True

    def _solve(self, examples: Examples, held: Examples | None, incremental: bool) -> None:
        rng, is_warm = Chance(self.random_state), hasattr(self, "coefs_")
        sizes = self.hidden_layer_sizes
        hidden = [
            whole("Each of hidden_layer_sizes", size)
            for size in (sizes if isinstance(sizes, Iterable) else [sizes])
        ]
        outputs, link = self._head(examples.Y)
        if is_warm and link not in ("identity", self.out_activation_):
            raise ValueError(
                f"The loss needs out_activation_={link!r}, but it is {self.out_activation_!r}. "
                "Set it, or fit again without warm_start."
            )
        link = self.out_activation_ if is_warm else link
        widths, activation = (examples.X.shape[1], *hidden, outputs), as_activation(self.activation)
        model = perceptron(widths, activation, link, self.dropout)
        if is_warm:
            shapes = [np.shape(x) for x in self._weights_in_use()[0]]
            if shapes != list(itertools.pairwise(widths)):
                raise ValueError(
                    f"The fitted layers have the shapes {shapes}, but the data and "
                    f"hidden_layer_sizes now ask for the widths {widths}. Fit without warm_start."
                )
            start = self._network()[1]
        else:
            start = Network.of(*glorot(widths, activation, rng()), activation, link).params
            start = start.astype(examples.X.dtype)
            self.t_, self.n_outputs_, self.n_layers_ = 0, outputs, len(widths)
        self.n_iter_, self.out_activation_ = 0, link
        # A second fit suggests a loop, which is worth compiling however small each call is.
        looping = is_warm or incremental
        engine: Any = "native" if looping or self._most_steps(examples) >= _MANY_STEPS else "auto"
        if self.solver == "lbfgs":
            self._minimize(model, start, examples, engine)
        else:
            self._descend(model, start, examples, held, rng, incremental, engine)

    def _cost_factor(self, outputs: int) -> float:
        """scikit-learn reports the outputs' mean squared error, though it descends their sum."""
        return 1 / outputs if self._cost() == squared_error else 1

    def _minimize(self, model: Model, start: Array, examples: Examples, engine: Any) -> None:
        X, Y, weights = examples.X, examples.Y, examples.weights
        l2 = self.alpha / (len(Y) if weights is None else weights.sum())
        penalized = model.param_layout.penalized
        result = fit(
            model,
            X,
            self._for_cost(Y),
            cost=regularize(self._cost(), l2 / 2 * penalized.sum()),
            trainer=QuasiNewton(self.max_iter, self.max_fun, self.tol),
            start=start,
            weights=weights,
            engine=engine,
            progress=bool(self.verbose),
        )
        self._adopt(result.params.astype(start.dtype), model)
        penalty = l2 / 2 * (result.params[penalized] ** 2).sum()
        data_term = result.history["cost"][-1] - penalty
        self.n_iter_ = result.state.epoch
        self.loss_ = float(data_term * self._cost_factor(self.n_outputs_) + penalty)
        if result.status == "limit":
            message = (
                f"lbfgs failed to converge after {self.n_iter_} iteration(s). Raise max_iter or "
                "max_fun, or scale the data."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _descend(
        self,
        model: Model,
        start: Array,
        examples: Examples,
        held: Examples | None,
        rng: Chance,
        incremental: bool,
        engine: Any,
    ) -> None:
        if self.early_stopping and held is None:
            examples, held = map(examples.take, self._split(examples, rng()))
        if held is not None and held.weights is not None and not held.weights.any():
            raise DataError("Every row for validation has a weight of zero. Hold out more rows.")
        rows, score = len(examples.Y), self._scorer(model, held)
        self._start_curves(validating=held is not None)
        if not (incremental and hasattr(self, "_momentum")):
            self._momentum = SolverState(self.learning_rate_init)
        if is_clipped := self.batch_size != "auto" and self.batch_size > rows:
            warnings.warn(f"`batch_size` is clipped to the {rows} rows there are.", stacklevel=5)
        size = min(self._batch_rows(), rows)
        is_one_step = incremental and size == rows and not self.dropout
        # The order within one step changes nothing, but others may see a generator's state.
        shuffles = self.shuffle and not (is_one_step and rng.is_private)
        batches = Batches(size, np.arange(rows), rng() if shuffles else None)
        rule = self._rule(1 if incremental else self.max_iter)
        solver = Solver(
            rule, self.alpha, self._cost_factor(self.n_outputs_), batches, self._momentum
        )
        objective = self._objective(model, start, examples, engine)
        state = State(start.copy(), rng().randint(2**31) + self.t_ if self.dropout else 0)
        stopped = self._run(objective, solver, state, rule.epoch_limit(objective), score)
        if is_one_step and not is_clipped and can_stream(objective):
            self._stream = Stream(self, objective, solver, start)
        if not (stopped or incremental):
            message = (
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached before "
                "converging. Raise max_iter, or scale the data."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _run(
        self,
        objective: Objective,
        trainer: Trainer,
        state: State,
        epochs: int,
        score: Callable[[Array], float] | None,
    ) -> bool:
        """Train, and adopt the weights, also after Ctrl-C. Say whether it stopped early."""
        callback = EpochCallback(self, state.params.copy(), len(objective.examples), score)
        monitor = Monitor(callback=callback, progress=False)
        try:
            train(objective, trainer, state, epochs, {"cost": []}, monitor)
        except KeyboardInterrupt:
            self._adopt(callback.params, objective.model)
            raise
        self._adopt(callback.params, objective.model)
        return callback.stopped

    def _objective(self, model: Model, start: Array, examples: Examples, engine: Any) -> Objective:
        """What `fit` would make. It is left out, since it takes longer than a small epoch."""
        cost, strength = self._cost().split_penalty()
        given = examples.X, self._for_cost(examples.Y), examples.weights
        checked = examples_of(model, cost, start.dtype, None, *given)
        cost = cost.bound_to(self.n_outputs_, checked.Y.shape[1])
        check_cost_arrays(cost, len(checked))
        check_outputs(cost, model, as_params(start, len(start)), checked.X)
        return Objective(model, cost, strength, checked, start.dtype, engine=engine)

    def _scorer(self, model: Model, held: Examples | None) -> Callable[[Array], float] | None:
        return None if held is None else lambda params: self._validation_score(model, params, held)

    def _rule(self, epochs: int) -> Adam | GradientDescent:
        if self.solver == "adam":
            betas = self.beta_1, self.beta_2
            return Adam(self._momentum.rate, epochs, None, 0, "constant", betas, self.epsilon)
        momentum = min(self.momentum, math.nextafter(1, 0))
        return GradientDescent(epochs=epochs, momentum=momentum, nesterov=self.nesterovs_momentum)

    def _start_curves(self, validating: bool) -> None:
        """Begin the curves, or go on with them if the same kind of score is watched."""
        self.loss_curve_: list[float] = getattr(self, "loss_curve_", [])
        if getattr(self, "best_validation_score_" if validating else "best_loss_", None) is None:
            self._idle_epochs = 0
            self.best_loss_ = None if validating else math.inf
            self.best_validation_score_ = -math.inf if validating else None
            self.validation_scores_: list[float] | None = [] if validating else None

    def _saved_fields(self) -> dict[str, Any]:
        fields = super()._saved_fields()
        fields = {name: x for name, x in fields.items() if name not in PREPARED}
        fields["coefs_"], fields["intercepts_"] = self._weights_in_use()
        if "_momentum" in fields:
            fields["_momentum"] = vars(self._momentum)
        if not isinstance(self.activation, str):
            fields["activation"] = as_activation(self.activation)
        if not isinstance(self.loss, str):
            fields["loss"] = self._cost().bound_to(self.n_outputs_, self.n_outputs_)
        if isinstance(self.hidden_layer_sizes, range):
            fields["hidden_layer_sizes"] = tuple(self.hidden_layer_sizes)
        return fields

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        mlp = super()._from_saved(fields)
        mlp._check_arguments()
        mlp.n_layers_ = len(mlp.coefs_) + 1
        model, params = mlp._network()
        if (model.input_size.dim, model.output_size.dim) != (mlp.n_features_in_, mlp.n_outputs_):
            raise ValueError("its layers do not fit its inputs and outputs")
        if not np.isfinite(params).all():
            raise ValueError("its weights are not all finite")
        for name in ("t_", "n_iter_"):
            whole(name, getattr(mlp, name), 0)
        if "_momentum" in fields:
            mlp._momentum = SolverState(**fields["_momentum"])
            moments = mlp._momentum.moments.values()
            if any(x.shape != params.shape or not np.isfinite(x).all() for x in moments):
                raise ValueError("its solver's state does not fit its layers, or is not finite")
        mlp._check_targets()
        mlp._adopt(params, model)
        return mlp
