"""Writes LLVM's text for a schedule of loop nests."""
