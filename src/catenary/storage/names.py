"""The names that files hold, and the code that each stands for today.

These are the file format. To rename a class, a field or a primitive, change only its right-hand
side. Anything else that changes an entry's meaning needs a new version, and a migration.
"""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple


class Stored(NamedTuple):
    """A class, by its path in the package, and its fields. `stored=attribute` renames a field.

    A path is imported only when it is needed, since the estimators' module is slow to load.
    """

    path: str
    fields: str = ""

    @property
    def kind(self) -> Any:
        module, _, name = f"catenary.{self.path}".rpartition(".")
        return getattr(importlib.import_module(module), name)

    @property
    def attributes(self) -> dict[str, str]:
        """By their stored names."""
        return {x.partition("=")[0]: x.rpartition("=")[2] for x in self.fields.split()}


RECORDS = {
    # Models.
    "Activation": Stored("models.activations.Activation", "size name options"),
    "Affine": Stored("models.layers.Affine", "size outputs bias"),
    "Branch": Stored("models.combinators.Branch", "parts"),
    "Chain": Stored("models.combinators.Chain", "parts"),
    "Constant": Stored("models.plain.Constant", "size values"),
    "Conv": Stored("models.convolution.Conv", "size channels kernel stride padding dilation fill"),
    "Dropout": Stored("models.plain.Dropout", "size share"),
    "Each": Stored("models.wrappers.Each", "inner count interleaved"),
    "Embedding": Stored("models.layers.Embedding", "count width"),
    "Formula": Stored(
        "models.custom.Formula", "name graph=function arrays inputs input_names is_complex"
    ),
    "Frozen": Stored("models.wrappers.Frozen", "inner values"),
    "GruCell": Stored("models.recurrence.GruCell", "size width"),
    "Identity": Stored("models.plain.Identity", "size"),
    "LayerNorm": Stored("models.layers.LayerNorm", "size"),
    "LstmCell": Stored("models.recurrence.LstmCell", "size width"),
    "Named": Stored("models.wrappers.Named", "inner name"),
    "Ode": Stored(
        "models.differential.ode.Ode",
        "name observe=function arrays inputs input_names is_complex initial rates doses t0 "
        "tolerance max_steps network",
    ),
    "Parallel": Stored("models.combinators.Parallel", "parts"),
    "ParameterArray": Stored(
        "models.parameters.ParameterArray", "name shape penalized fixed start low high unknown"
    ),
    "Periodic": Stored("models.layers.Periodic", "size width"),
    "Pointwise": Stored("models.custom.Pointwise", "size name graph=function"),
    "Pool": Stored("models.convolution.Pool", "size kind kernel stride"),
    "Product": Stored("models.combinators.Product", "parts"),
    "Rearrange": Stored("models.plain.Rearrange", "source target"),
    "Residual": Stored("models.wrappers.Residual", "inner"),
    "Scaled": Stored("models.combinators.Scaled", "parts factor"),
    "Scan": Stored("models.recurrence.Scan", "inner size initial outputs sequence"),
    "Softmax": Stored("models.plain.Softmax", "size"),
    "Sum": Stored("models.combinators.Sum", "parts subtracted"),
    "WithDerivative": Stored("models.wrappers.WithDerivative", "inner"),
    # Costs.
    "AbsoluteError": Stored("models.costs.AbsoluteError"),
    "CrossEntropy": Stored("models.costs.CrossEntropy"),
    "Huber": Stored("models.costs.Huber", "delta"),
    "LogisticError": Stored("models.costs.LogisticError"),
    "Poisson": Stored("models.costs.Poisson"),
    "Quantile": Stored("models.costs.Quantile", "levels"),
    "Regularized": Stored("models.costs.Regularized", "cost strength"),
    "SquaredError": Stored("models.costs.SquaredError"),
    "TracedCost": Stored("models.costs.TracedCost", "name graph"),
    # Trainers.
    "Adam": Stored(
        "training.first_order.optimizers.Adam",
        "rate epochs batch_size weight_decay schedule betas epsilon multipliers",
    ),
    "GradientDescent": Stored(
        "training.first_order.optimizers.GradientDescent",
        "rate epochs batch_size momentum nesterov tolerance schedule",
    ),
    "LBFGS": Stored("training.second_order.lbfgs.LBFGS", "iterations tolerance memory"),
    "LevenbergMarquardt": Stored(
        "training.second_order.levenberg_marquardt.LevenbergMarquardt", "iterations"
    ),
    # Results.
    "Clock": Stored("data.times.Clock", "unit origin zoned"),
    "Covariance": Stored("uncertainty.record.Covariance", "root blind standing freedom"),
    "Fit": Stored(
        "fitting.result.Fit",
        "model params cost trainer history status classes columns missing flat_target units "
        "target_weights state uncertainty numbered_columns target_columns weight_columns message "
        "clocks span method searched column_units",
    ),
    "Fits": Stored(
        "fitting.many.result.Fits",
        "model cost_function labels arrays shared known_noise columns clocks span column_units",
    ),
    "Labels": Stored("data.labelled.Labels", "shape names keys coordinates"),
    "Noise": Stored("uncertainty.record.Noise", "variance freedom"),
    "Scaling": Stored("training.units.Scaling", "centre factor"),
    "StageUnits": Stored("training.units.StageUnits", "number inputs outputs"),
    "State": Stored("training.trainer.State", "params seed epoch step memory"),
    "Uncertainty": Stored(
        "uncertainty.record.Uncertainty",
        "reason covariance bands noise scores usual_weight known_noise goodness robust notes "
        "misfit variances unweighted band_root drift_freedom",
    ),
    "Units": Stored("training.units.Units", "stages cost sizes"),
    "VarianceFunction": Stored(
        "uncertainty.record.VarianceFunction",
        "factor power column origin width low high least freedom",
    ),
}

# Each is stored as a dict of its arguments and fitted attributes, which are its public interface.
ESTIMATORS = {
    "MLPClassifier": Stored("sklearn.MLPClassifier"),
    "MLPRegressor": Stored("sklearn.MLPRegressor"),
    "TableClassifier": Stored("sklearn.TableClassifier"),
    "TableRegressor": Stored("sklearn.TableRegressor"),
}

# These are in the JSON text of `Encoding.to_json`, which a table estimator's file holds.
ENCODINGS = {
    "Category": Stored(
        "tables.encoding.features.Category", "name levels coded count remark lookalikes shares"
    ),
    "Encoding": Stored("tables.encoding.encoder.Encoding", "features named missing separator"),
    "LeftOut": Stored("tables.encoding.features.LeftOut", "name reason"),
    "Quantity": Stored(
        "tables.encoding.features.Quantity",
        "name kind fill flags_blanks cycles unit decimal date_order strays remark zoned "
        "header_unit",
    ),
}

# A stored graph is a function of one example: it neither sums over examples nor draws noise.
PRIMITIVES = Stored(
    "graph.primitives.PRIMITIVES",
    "abs add arccos arccosh arcsin arcsinh arctan arctan2 arctanh broadcast cbrt "
    "chain=zero_safe_multiply concatenate constant contract cos cosh custom divide equal erf erfc "
    "exp exp2 expm1 floor fmod hold input less less_equal log log10 log1p log2 logistic loop "
    "max maximum minimum multiply negative not_equal overlap_add power reshape scatter select sign "
    "sin sinh slice softplus spread sqrt subtract sum take tan tanh transpose window",
).attributes
