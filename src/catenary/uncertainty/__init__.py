"""Standard errors and intervals, and the rules for when they can be trusted."""
