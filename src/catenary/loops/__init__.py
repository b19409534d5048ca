"""Graphs lowered to loop nests, from which both LLVM and C are written."""
