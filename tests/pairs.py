"""Fewer cases than a whole cross product, for tests in which each case is slow."""

import itertools

import pytest


def covering(cases):
    """Some of the tuples, such that any two entries that meet in one of them still do."""
    pairs = [{*itertools.combinations(enumerate(case), 2)} for case in cases]
    missing, chosen = set().union(*pairs), []
    while missing:
        gains = [len(own & missing) for own in pairs]
        chosen.append(gains.index(max(gains)))
        missing -= pairs[chosen[-1]]
    return [cases[k] for k in sorted(chosen)]


def each_pair(indirect=(), **values):
    """Parametrizes a test so that each value of an argument meets each value of every other."""
    cases = covering(list(itertools.product(*values.values())))
    return pytest.mark.parametrize(tuple(values), cases, indirect=indirect, ids=str)
