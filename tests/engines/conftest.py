import pytest

from catenary.engines.native.runtime import compiler
from catenary.loops.memory import TileLayout
from catenary.loops.schedule import schedule


@pytest.fixture(params=[True, False], ids=["examples fastest", "entries fastest"])
def layout(request, monkeypatch):
    def forced(graph, machine, tile):
        return schedule(graph, TileLayout(tile, machine.lanes, request.param and tile > 1))

    monkeypatch.setenv("CATENARY_CACHE", "")
    monkeypatch.setattr(compiler, "best_schedule", forced)
    compiler.compiled.cache_clear()
    yield
    compiler.compiled.cache_clear()
