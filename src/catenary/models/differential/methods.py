"""One step of an explicit and of a stiff method, each of order 5 with dense output of order 4."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Rates = Callable[[Any, Any], Any]  # from the share of the step that has passed, and a state

# Dormand and Prince (1980), with the dense output of Shampine (1986).
_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_DENSE = (
    *(-12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072),
    *(701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423),
)

# Rodas5P, of Steinebach (2023). Its last two stages, and its result, each add the stage before.
_GAMMA = 0.21193756319429014
_STIFF_NODES = (0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664)
_TIME_TERMS = (-0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069)
# fmt: off
_STIFF_STAGES = (
    (3.0,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946),
)
_COUPLINGS = (
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627),
)
_STIFF_DENSE = (
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
)
# fmt: on


class Step(NamedTuple):
    """The `change` in the state, the size of its `error`, and the terms of `change_within`."""

    change: Any
    error: Any
    quadratic: Any
    cubic: Any
    quartic: Any


def change_within(share: Any, change: Any, quadratic: Any, cubic: Any, quartic: Any) -> Any:
    return share * (change + (1 - share) * (quadratic + share * (cubic + share * quartic)))


def _combined(weights: Sequence[float], terms: Sequence[Any]) -> Any:
    pairs = zip(weights, terms, strict=True)
    return functools.reduce(operator.add, [weight * x for weight, x in pairs if weight])


def explicit_step(rates: Rates, state: Any, slope: Any, length: Any) -> Step:
    """`slope` is the rates at the beginning."""
    slopes = [slope]
    for node, weights in zip(_NODES, _STAGES, strict=True):
        change = length * _combined(weights, slopes)
        slopes.append(rates(node, state + change))
    error, bulge = (length * _combined(weights, slopes) for weights in (_ERROR, _DENSE))
    quadratic = length * slope - change
    cubic = change - length * slopes[-1] - quadratic + bulge
    return Step(change, abs(error), quadratic, cubic, -bulge)


def stiff_step(
    rates: Rates, state: Any, slope: Any, length: Any, drift: Any, solver: Callable[[Any], Any]
) -> Step:
    """`drift` is the rates' derivative in time, and `solver(s)` solves `(s - Jacobian) x = b`."""
    inverse, drift = 1 / length, length * drift
    solved = solver(inverse / _GAMMA)
    stages = [solved(slope + _GAMMA * drift)]
    change = 0
    for k, couplings in enumerate(_COUPLINGS):
        change = _combined(_STIFF_STAGES[k], stages) if k < 5 else change + stages[-1]
        right = rates(_STIFF_NODES[k] if k < 4 else 1, state + change)
        right = right + inverse * _combined(couplings, stages)
        stages.append(solved(right + _TIME_TERMS[k] * drift if k < 4 else right))
    change = change + stages[-1]
    quadratic, cubic, quartic = (_combined(weights, stages) for weights in _STIFF_DENSE)
    # A very stiff state is right at the end of any step, so the middle is checked too.
    middle = state + change_within(0.5, change, quadratic, cubic, quartic)
    defect = rates(0.5, middle) - inverse * (change + 0.25 * (cubic + quartic))
    error = np.maximum(abs(solved(defect)), abs(stages[-1]))
    return Step(change, error, quadratic, cubic, quartic)
