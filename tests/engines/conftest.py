import pytest

from catenary.engines.native.codegen import kernels
from catenary.engines.native.runtime import compiler, kernel
from catenary.loops.memory import TileLayout
from catenary.loops.schedule import schedule


def forget_code():
    compiler.compiled.cache_clear()
    kernel._kept.cache_clear()


@pytest.fixture(params=[True, False], ids=["examples fastest", "entries fastest"])
def layout(request, monkeypatch):
    def forced(graph, machine, tile):
        return schedule(graph, TileLayout(tile, machine.lanes, request.param and tile > 1))

    monkeypatch.setenv("CATENARY_CACHE", "")
    monkeypatch.setattr(kernels, "best_schedule", forced)
    forget_code()
    yield
    forget_code()
