"""Whole fits of differential equations, at a tolerance of 1e-8, beside four peers.

    python -m benchmarks ode [problem ...]

Each peer drives SciPy's `least_squares` from the same start, with exact sensitivities if it has
them, and with whichever of its methods is faster for the problem. A peer that is not installed is
left out. "subjects" is 1,000 fits at once.
"""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import odeint
from scipy.optimize import least_squares

import catenary as ct

from .timing import duration, in_new_process, interleaved, report

TOLERANCE = 1e-8


class Problem(NamedTuple):
    """`rates` is plain arithmetic, so that every library can trace it."""

    rates: Callable
    initial: list
    truth: list
    times: np.ndarray
    seen: list
    stiff: bool = False


def lotka_volterra(t, y, a, b, c, d):
    return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]


def robertson(t, y, a, b, c):
    return [c * y[1] * y[2] - a * y[0], a * y[0] - (c * y[2] + b * y[1]) * y[1], b * y[1] * y[1]]


def seir(t, y, a, b, c):
    return [-a * y[0] * y[2], a * y[0] * y[2] - b * y[1], b * y[1] - c * y[2]]


def fitzhugh(t, y, a, b, c):
    return [c * (y[0] - y[0] * y[0] * y[0] / 3 + y[1]), (a - y[0] - b * y[1]) / c]


def pinene(t, y, a, b, c, d, e):
    return [
        -(a + b) * y[0],
        a * y[0],
        b * y[0] - (c + d) * y[2] + e * y[4],
        c * y[2],
        d * y[2] - e * y[4],
    ]


def enzyme(t, y, a, b):
    binding = 1000 * y[0] * (0.1 - y[1]) - a * y[1]
    return [-binding, binding - b * y[1], b * y[1]]


def brusselator(t, y, a, b):
    return [a + y[0] * y[0] * y[1] - (b + 1) * y[0], b * y[0] - y[0] * y[0] * y[1]]


def lorenz(t, y, a, b, c):
    return [a * (y[1] - y[0]), y[0] * (b - y[2]) - y[1], y[0] * y[1] - c * y[2]]


def virus(t, y, a, b, c):
    infection = a * y[0] * y[2]
    return [1e4 - 0.01 * y[0] - infection, infection - b * y[1], c * y[1] - 13 * y[2]]


def repressilator(t, y, a, b, c):
    messengers = [a / (1 + y[3 + (k + 2) % 3] * y[3 + (k + 2) % 3]) + b - y[k] for k in range(3)]
    return messengers + [c * (y[k] - y[3 + k]) for k in range(3)]


def oregonator(t, y, a, b, c):
    return [
        a * (y[1] + y[0] * (1 - b * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / a,
        c * (y[0] - y[2]),
    ]


def receptor(t, y, a, b, c):
    """A drug that binds quickly to its target, and is cleared with it."""
    binding = 100 * y[0] * y[1] - a * y[2]
    return [-b * y[0] - binding, 1 - 0.1 * y[1] - binding, binding - c * y[2]]


def hires(t, y, a, b, c, d):
    """How plants respond to light, after Schäfer (1975)."""
    binding = d * y[5] * y[7] - 1.81 * y[6]
    return [
        -a * y[0] + b * y[1] + c * y[2] + 0.0007,
        a * y[0] - (b + c) * y[1],
        -(a + c) * y[2] + b * y[3] + 0.035 * y[4],
        c * y[1] + a * y[2] - (b + 0.69) * y[3],
        -(a + 0.035) * y[4] + b * (y[5] + y[6]),
        0.69 * y[3] + a * y[4] - b * y[5] - binding - 1.12 * y[6],
        binding,
        -binding,
    ]


def food_chain(t, y, a, b, c, d):
    grazing, hunting = a * y[0] * y[1] / (1 + b * y[0]), 0.1 * y[1] * y[2] / (1 + 2 * y[1])
    return [y[0] * (1 - y[0]) - grazing, grazing - hunting - c * y[1], hunting - d * y[2]]


def cascade(t, y, a, b, c, d, e, f):
    """Three kinases that each switch on the next, and a chain that feeds back."""
    drives, decays = [a / (1 + y[8]), b * y[0], c * y[1]], [d, e, e]
    kinases = [
        drives[k] * (1 - y[k]) / (1.3 - y[k]) - decays[k] * y[k] / (0.3 + y[k]) for k in range(3)
    ]
    return kinases + [f * (y[k - 1] - y[k]) for k in range(3, 9)]


def masses(t, y, a, b, c, d, e, f, g):
    """Six in a row on springs, of which the first stiffens."""
    stretches = [y[0], *(y[k] - y[k - 1] for k in range(1, 6))]
    pulls = [k * x for k, x in zip((a, b, c, d, e, f), stretches, strict=True)] + [0]
    pulls[0] = pulls[0] + y[0] * y[0] * y[0]
    return [y[6 + k] for k in range(6)] + [pulls[k + 1] - pulls[k] - g * y[6 + k] for k in range(6)]


def saturable(t, y, a, b, c, d):
    """A drug in two compartments, whose clearance has a limit."""
    exchange = c * y[1] - 0.2 * y[2]
    return [-a * y[0], a * y[0] - b * y[1] / (d + y[1]) - exchange, exchange]


def van_der_pol(t, y, a, b):
    return [y[1], a * (1 - y[0] * y[0]) * y[1] - b * y[0]]


def tumour(t, y, a, b):
    return [a * y[0] * (1 - y[0] / b)]


def fermenter(t, y, a, b, c, d):
    """Cells that grow on a substrate, and are inhibited by their product."""
    growth = a * y[0] * y[1] / (b + y[1]) / (1 + y[2] / 20)
    return [growth - d * y[0], -growth / c, 2 * growth + 0.05 * y[0]]


def two_ages(t, y, a, b, c, d, e):
    """An epidemic among the young and the old."""
    young, old = y[0] * (a * y[2] + b * y[5]), y[3] * (b * y[2] + c * y[5])
    return [
        *(-young, young - d * y[1], d * y[1] - e * y[2]),
        *(-old, old - d * y[4], d * y[4] - e * y[5], 0.1 * e * y[5]),
    ]


def glucose(t, y, a, b, c, d):
    """The minimal model, after an injection, with insulin that responds."""
    return [a * (90 - y[0]) - y[0] * y[1], b * (c * y[2] - y[1]), 0.1 * (y[0] - 90) - d * y[2]]


def polymer(t, y, a, b, c):
    """An initiator gives radicals, which consume a monomer and soon meet each other."""
    return [-a * y[0], 1.2 * a * y[0] - 2 * b * y[1] * y[1], -c * y[1] * y[2]]


def organs(t, y, a, b, c, d):
    """A drug that the blood carries to five tissues, of which the first clears it."""
    rates = zip((30, 12, 3, 0.8, 0.2), (a, 1.5, b, 6, c), strict=True)
    flows = [flow * (y[0] - y[k + 1] / share) for k, (flow, share) in enumerate(rates)]
    return [-sum(flows[1:], flows[0]), flows[0] - d * y[1], *flows[1:]]


def duffing(t, y, a, b, c):
    return [y[1], y[2] - a * y[1] - b * y[0] - c * y[0] * y[0] * y[0], y[3], -1.44 * y[2]]


def oral(t, y, a, b, c):
    return [-a * y[0], a * y[0] / c - b * y[1]]


PROBLEMS = {
    "lotka_volterra": Problem(
        lotka_volterra, [1, 1], [1.5, 1, 3, 1], np.linspace(0.2, 10, 50), [0, 1]
    ),
    "robertson": Problem(
        robertson, [1, 0, 0], [0.04, 3e7, 1e4], np.geomspace(1e-4, 1e5, 30), [0, 1, 2], True
    ),
    "seir": Problem(seir, [0.999, 0, 0.001], [0.9, 0.3, 0.15], np.linspace(1, 80, 80), [2]),
    "fitzhugh": Problem(fitzhugh, [-1, 1], [0.2, 0.2, 3], np.linspace(0.2, 20, 100), [0]),
    "pinene": Problem(
        pinene,
        [100, 0, 0, 0, 0],
        [5.9e-5, 3e-5, 2e-5, 2.7e-4, 4e-5],
        np.linspace(1200, 36000, 16),
        [0, 1, 2, 3, 4],
    ),
    "enzyme": Problem(enzyme, [5, 0, 0], [2000, 1.5], np.linspace(2, 80, 40), [2], True),
    "brusselator": Problem(brusselator, [1.5, 3], [1, 3], np.linspace(0.25, 15, 60), [0, 1]),
    "lorenz": Problem(lorenz, [1, 1, 1], [10, 28, 8 / 3], np.linspace(0.04, 2, 50), [0, 1, 2]),
    "virus": Problem(virus, [1e6, 0, 100], [8e-7, 0.7, 100], np.linspace(0.5, 20, 40), [0, 2]),
    "repressilator": Problem(
        repressilator, [0, 0, 0, 2, 1, 3], [216, 0.216, 5], np.linspace(0.5, 25, 50), [0, 1, 2]
    ),
    "oregonator": Problem(
        oregonator, [1, 2, 3], [77.27, 8.375e-6, 0.161], np.linspace(30, 250, 45), [1, 2], True
    ),
    "receptor": Problem(
        receptor, [100, 10, 0], [50, 0.1, 0.3], np.linspace(0.5, 30, 30), [0, 2], True
    ),
    "hires": Problem(
        hires,
        [1, 0, 0, 0, 0, 0, 0, 0.0057],
        [1.71, 0.43, 8.32, 280],
        np.geomspace(0.1, 320, 40),
        [0, 1, 3, 5, 7],
        True,
    ),
    "food_chain": Problem(
        food_chain, [0.8, 0.2, 8], [5, 2.2, 0.4, 0.01], np.linspace(1, 40, 120), [0, 1, 2]
    ),
    "cascade": Problem(
        cascade, [0] * 9, [2, 3, 2.5, 0.8, 1, 0.7], np.linspace(0.2, 30, 90), [0, 1, 2, 8]
    ),
    "masses": Problem(
        masses,
        [0] * 5 + [1] + [0] * 6,
        [4, 3, 5, 2, 4, 3, 0.3],
        np.linspace(0.1, 10, 100),
        [0, 2, 4, 5],
    ),
    "saturable": Problem(saturable, [100, 0, 0], [1.2, 9, 0.5, 15], np.geomspace(0.1, 36, 18), [1]),
    "van_der_pol": Problem(van_der_pol, [2, 0], [4, 1], np.linspace(0.1, 12, 200), [0]),
    "tumour": Problem(tumour, [5], [0.3, 2000], np.linspace(2, 40, 14), [0]),
    # Nothing was tuned on these six.
    "fermenter": Problem(
        fermenter, [0.1, 30, 0], [0.5, 2, 0.4, 0.02], np.linspace(1, 24, 24), [0, 1, 2]
    ),
    "two_ages": Problem(
        two_ages,
        [0.7, 0, 1e-3, 0.3, 0, 0, 0],
        [0.8, 0.3, 0.5, 0.3, 0.15],
        np.linspace(1, 90, 90),
        [1, 2, 5, 6],
    ),
    "glucose": Problem(
        glucose, [290, 0, 100], [0.03, 0.04, 5e-4, 0.15], np.geomspace(2, 180, 28), [0, 2]
    ),
    "polymer": Problem(
        polymer, [0.01, 0, 5], [1e-4, 3e7, 900], np.geomspace(0.01, 2e4, 40), [0, 1, 2], True
    ),
    "organs": Problem(
        organs, [100] + [0] * 5, [2, 4, 20, 0.4], np.geomspace(0.02, 72, 25), [0, 1, 3, 5], True
    ),
    "duffing": Problem(duffing, [0, 0, 1, 0], [0.3, 1, 0.5], np.linspace(0.2, 30, 150), [0]),
    "subjects": Problem(
        oral, [100, 0], [1.5, 0.12, 30], np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]), [1]
    ),
}


class Job:
    """A problem's data, with noise of 2% of each output's greatest size, and a start 10% off."""

    def __init__(self, name):
        self.problem = problem = PROBLEMS[name]
        rng, count = np.random.default_rng(0), 1000 if name == "subjects" else 1
        self.names = "abcdefg"[: len(problem.truth)]
        self.start = problem.truth * (1 + 0.1 * (-1.0) ** np.arange(len(self.names)))
        truths = problem.truth * np.exp(
            0.25 * (count > 1) * rng.normal(size=(count, 1, len(self.names)))
        )
        states = np.array([self.solved(truth[0]) for truth in truths])
        self.floors = (
            TOLERANCE * 1e-2 * abs(states[0]).max(axis=0)
        )  # the peers' absolute tolerances
        exact = states[..., problem.seen]
        self.sigma = np.broadcast_to(0.02 * abs(exact[0]).max(axis=0), exact.shape[1:])
        self.Y = exact + self.sigma * rng.normal(size=exact.shape)

    def solved(self, params, floors=1e-14):
        rates, initial, _, times, *_ = self.problem
        options = {"rtol": TOLERANCE, "atol": floors, "tfirst": True, "mxstep": 10**5}
        return odeint(rates, initial, np.r_[0, times], tuple(params), **options)[1:]

    def driven(self, solve):
        """Fits by `solve(params)`: the states (times, states) and their derivatives, or None."""
        seen, sigma, last = self.problem.seen, self.sigma, {}
        is_exact = solve(self.start)[1] is not None

        def residuals(params, y):
            states, last["derivatives"] = solve(params)
            return ((states[:, seen] - y) / sigma).ravel()

        def jacobian(params, y):
            return (last["derivatives"][:, seen] / sigma[..., None]).reshape(-1, len(params))

        options = {"jac": jacobian} if is_exact else {"diff_step": 1e-5}
        fit = functools.partial(least_squares, residuals, self.start, x_scale="jac", **options)
        return lambda count=None: np.array([fit(args=(y,)).x for y in self.Y[:count]])


def with_catenary(job):
    problem, starts = job.problem, dict(zip(job.names, job.start, strict=True))
    model = ct.ode(
        problem.rates, problem.initial, starts, observe=lambda y: [y[k] for k in problem.seen]
    )
    Y, sigma = (x[..., 0] if len(problem.seen) == 1 else x for x in (job.Y, job.sigma))
    if len(Y) > 1:
        return lambda: ct.fit_each(model, problem.times, Y, sigma=sigma, threads=1).params
    return lambda: ct.fit(model, problem.times, Y[0], sigma=sigma, threads=1).params[None]


def with_scipy(job):
    return job.driven(lambda params: (job.solved(params, job.floors), None))


def _as_diffsl(expression):
    return re.sub(r"(\w+)\*\*(\d)", lambda x: f"({'*'.join([x[1]] * int(x[2]))})", str(expression))


def with_pydiffsol(job):
    import pydiffsol
    import sympy

    problem = job.problem
    states = sympy.symbols(f"y0:{len(problem.initial)}")
    rates = problem.rates(0, states, *sympy.symbols([f"p{name}" for name in job.names]))
    # It has one absolute tolerance, so each state is counted in its own size.
    sizes = (job.floors / (1e-2 * TOLERANCE)).tolist()
    scaled = {y: y * size for y, size in zip(states, sizes, strict=True)}
    texts = [_as_diffsl(x.xreplace(scaled) / size) for x, size in zip(rates, sizes, strict=True)]
    firsts = [
        f"{y} = {x / size!r}" for y, x, size in zip(states, problem.initial, sizes, strict=True)
    ]
    code = f"""
        in_i {{ {", ".join(f"p{name} = 1" for name in job.names)} }}
        u_i {{ {", ".join(firsts)} }}
        F_i {{ {", ".join(texts)} }}
    """
    solver = pydiffsol.Ode(code, ode_solver=pydiffsol.bdf if problem.stiff else pydiffsol.tsit45)
    solver.rtol, solver.atol, sizes = TOLERANCE, 1e-2 * TOLERANCE, np.array(sizes)

    def solve(params):
        found = solver.solve_fwd_sens(params, problem.times)
        return found.ys.T * sizes, np.transpose(found.sens) * sizes[:, None]

    return job.driven(solve)


def with_casadi(job):
    import casadi

    problem = job.problem
    y, p = casadi.SX.sym("y", len(problem.initial)), casadi.SX.sym("p", len(job.names))
    rates = casadi.vertcat(*problem.rates(0, casadi.vertsplit(y), *casadi.vertsplit(p)))
    options = {"reltol": TOLERANCE, "abstol": job.floors.min()}
    if not problem.stiff:
        options |= {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}
    equation = {"x": y, "p": p, "ode": rates}
    solver = casadi.integrator("solver", "cvodes", equation, 0, problem.times, options)
    given = casadi.MX.sym("given", len(job.names))
    states = casadi.vec(solver(x0=problem.initial, p=given)["xf"])
    both = casadi.Function("both", [given], [states, casadi.jacobian(states, given)])

    def solve(params):
        values, derivatives = (x.full() for x in both(params))
        shape = len(problem.times), -1
        return values.reshape(shape), derivatives.reshape(*shape, len(params))

    return job.driven(solve)


def with_diffrax(job):
    os.environ["EQX_ON_ERROR"] = "nan"  # so that a failed Newton iteration is a rejected step
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    problem = job.problem

    def states(params):
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(problem.rates(t, y, *p))),
            diffrax.Kvaerno5() if problem.stiff else diffrax.Dopri8(),
            *(0.0, problem.times[-1], None, np.array(problem.initial, float), params),
            saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=diffrax.PIDController(TOLERANCE, job.floors),
            adjoint=diffrax.ForwardMode(),
            max_steps=10**5,
        ).ys
        return found, found

    both = jax.jit(jax.jacfwd(states, has_aux=True))
    return job.driven(lambda params: [np.asarray(x) for x in both(params)[::-1]])


PEERS = {
    "pydiffsol": with_pydiffsol,
    "diffrax": with_diffrax,
    "casadi": with_casadi,
    "scipy": with_scipy,
}
_SAMPLE = 25  # of the subjects, which the peers fit one after another


def compare(name):
    job = Job(name)
    ours, runs = with_catenary(job), {}
    expected, share = ours()[:_SAMPLE], max(len(job.Y) / _SAMPLE, 1)
    for peer in filter(importlib.util.find_spec, PEERS):
        runs[peer] = functools.partial(PEERS[peer](job), _SAMPLE)
        np.testing.assert_allclose(runs[peer](), expected, rtol=2e-3, err_msg=peer)
    seconds = interleaved({"catenary": ours, **runs}, rounds=3, repeats=5 if share == 1 else 1)
    seconds = {peer: time * (share if peer in runs else 1) for peer, time in seconds.items()}
    setup = f"from benchmarks.ode import *; job = Job({name!r})"
    cold, memory = in_new_process(setup, "with_catenary(job)()")
    note = f"first {duration(cold)} and {memory:.0f} MB"
    report(name, seconds, 4 if share == 1 else 10, note)


def main():
    for name in sys.argv[1:] or PROBLEMS:
        compare(name)
