"""What `fit` asks of a trainer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from catenary.graph.primitives import Array
from catenary.models.term import Term
from catenary.training import blas
from catenary.training.objective import Objective
from catenary.training.quadratic import Quadratic


@dataclass(eq=False)
class State:
    """All that a trainer needs to go on. `params` are in the objective's coordinates."""

    params: Array
    seed: int
    epoch: int = 0
    step: int = 0
    memory: dict[str, Array] = field(default_factory=dict)  # the trainer's own, such as moments

    def copy(self) -> State:
        memory = {name: array.copy() for name, array in self.memory.items()}
        return State(self.params.copy(), self.seed, self.epoch, self.step, memory)


class Report(NamedTuple):
    """The objective's value in each epoch since the last report.

    An `obstacle` ends training, and says why it cannot converge. `quadratic` describes the
    objective at the state's parameters, if the trainer has that anyway.
    """

    costs: list[float]
    converged: bool = False
    obstacle: str = ""
    quadratic: Quadratic | None = None


class Trainer(Term):
    """A way to lower an objective. To `fit`, an iteration of any trainer is an epoch."""

    takes_float32: ClassVar[bool] = False
    # False where the caller wants only the parameters, and judges them itself.
    is_assessed: ClassVar[bool] = True

    @property
    def seeks_tolerance(self) -> bool:
        """Whether reaching the limit deserves a warning."""
        return True

    def epoch_limit(self, objective: Objective) -> int:
        """The most epochs to run, unless the caller says otherwise."""
        raise NotImplementedError

    def initial_params(self, objective: Objective, seed: int) -> Array:
        """Where to begin if the user does not say, in the objective's coordinates."""
        return objective.model.init(seed)

    def warm_start(self, objective: Objective, start: Array) -> Array:
        """A start that `fit` has chosen, moved nearer to the minimum if that is cheap."""
        return start

    def can_resume(self, state: State) -> bool:
        """Whether `state.memory`, arrays of floats that a file gave, is fit to go on from."""
        return True

    def holds_blas(self, objective: Objective, monitored: bool) -> bool:
        """Whether BLAS should keep to one thread during the run, out of the kernels' way."""
        return False

    def run(
        self, objective: Objective, state: State, epochs: int, monitored: bool
    ) -> Iterator[Report]:
        """Advance `state`, reporting now and then, or after every epoch if it is `monitored`."""
        raise NotImplementedError

    def drive(
        self,
        objective: Objective,
        state: State,
        epochs: int,
        monitored: bool,
        listen: Callable[[Report], bool],
    ) -> None:
        """Run until `listen` returns true. A trainer whose loop is a library's overrides this."""
        with blas.on_one_thread(self.holds_blas(objective, monitored and epochs > 1)):
            for report in self.run(objective, state, epochs, monitored):
                if listen(report):
                    return
