"""The two engines that run graphs: the array evaluator and native code."""
