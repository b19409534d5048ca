import pytest
from random_graphs import LAYOUTS

from catenary.engines.native.codegen import kernels
from catenary.engines.native.runtime import compiler, kernel
from catenary.loops.memory import TileLayout
from catenary.loops.schedule import schedule


def forget_code():
    compiler.compiled.cache_clear()
    kernel._kept.cache_clear()


@pytest.fixture(params=LAYOUTS)
def layout(request, monkeypatch):
    def forced(graph, machine, tile):
        examples_fastest = request.param == "examples fastest" and tile > 1
        return schedule(graph, TileLayout(tile, machine.lanes, examples_fastest))

    monkeypatch.setenv("CATENARY_CACHE", "")
    monkeypatch.setattr(kernels, "best_schedule", forced)
    forget_code()
    yield
    forget_code()
