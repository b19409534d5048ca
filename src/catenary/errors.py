"""The errors and warnings that Catenary raises."""


class SizeError(ValueError):
    """Two sizes or shapes do not fit."""


class DataError(ValueError):
    """The data cannot be used as it is."""


class TraceError(TypeError):
    """A user's function does something that cannot become a graph."""


class GradientError(AssertionError):
    """A derivative disagrees with an independent computation of it."""


class DivergenceError(ArithmeticError):
    """Training made the cost grow without bound."""


class IntegrationError(ArithmeticError):
    """A differential equation cannot be solved as far as the times that were asked for."""


class UncertaintyError(ValueError):
    """A standard error or an interval was asked for that could not be trusted."""


class ModelFileError(ValueError):
    """A file is not a saved model that this release can open."""


class ConvergenceWarning(UserWarning):
    """Training reached its limit before the tolerance that was sought."""


class NativeCodeWarning(UserWarning):
    """Native code cannot run in this process, so NumPy does its work."""
