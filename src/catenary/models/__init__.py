"""Models and costs: stages, the combinators that join them, and their parameters."""
