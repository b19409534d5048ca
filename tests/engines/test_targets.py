"""Code for CPUs other than this one, read as assembly."""

import re

import llvmlite.binding as llvm
import pytest

from catenary.engines.native.runtime import compiler, jit
from catenary.graph import ops
from catenary.graph.primitives import ELEMENTARY
from catenary.graph.tracing import per_example, shared, trace

ARM = "aarch64-unknown-linux-gnu"
SVE_REGISTER = r"\b[zp]\d+[./]"


def assembly(chosen, monkeypatch):
    def function(params, x):
        return sum(ops.entrywise(op, params.reshape(3, 5) @ x) for op in ELEMENTARY)

    monkeypatch.setattr(llvm.TargetMachine, "emit_object", lambda m, x: m.emit_assembly(x).encode())
    return compiler.build(trace(function, shared(15), per_example(5)), None, 8, 8, chosen).decode()


@pytest.mark.parametrize("cpu", ["cortex-a720", "neoverse-n2"])
@pytest.mark.parametrize("features", ["+neon", "+neon,-sve,+sve2"])
def test_arm_kernels_have_no_sve_whatever_the_name_implies(cpu, features, monkeypatch):
    chosen = jit.Processor(ARM, cpu, features)
    assert not re.search(SVE_REGISTER, assembly(chosen, monkeypatch))


def test_that_search_would_find_sve(monkeypatch):
    monkeypatch.setattr(jit.Processor, "__post_init__", lambda self: None)
    chosen = jit.Processor(ARM, "neoverse-n2", "+neon,-sve,+sve2")
    assert re.search(SVE_REGISTER, assembly(chosen, monkeypatch))


def test_a_missing_feature_removes_those_that_need_it(monkeypatch):
    masked = jit.Processor("x86_64-unknown-linux-gnu", "skylake", "-avx,+avx2,+fma")
    assert "ymm" not in assembly(masked, monkeypatch)


@pytest.mark.parametrize(("triple", "hint"), [(ARM, "yield"), ("x86_64-linux-gnu", "pause")])
def test_a_spin_wait_tells_the_core(triple, hint, monkeypatch):
    assert f"\t{hint}\n" in assembly(jit.Processor(triple, "generic"), monkeypatch)
