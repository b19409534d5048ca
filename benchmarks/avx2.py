"""Prediction as on a processor without AVX-512, for Catenary and its peers alike.

ONNX Runtime has no setting for that. But Linux can trap a process's `cpuid` instructions, on
processors with the flag `cpuid_fault`, so here they are answered without AVX-512.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

HANDLER = r"""
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static int permit_cpuid(int yes) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, yes); }

static void answer(int number, siginfo_t *info, void *context)
{
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)r[REG_RIP];
    if (info->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
        signal(number, SIG_DFL); /* a real fault */
        return;
    }
    unsigned leaf = r[REG_RAX], part = r[REG_RCX], a, b, c, d;
    permit_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    permit_cpuid(0);
    /* The bits of AVX-512 and its extensions. */
    if (leaf == 7 && part == 0) b &= ~0xdc230000, c &= ~0x5842, d &= ~0x80010c;
    if (leaf == 7 && part == 1) a &= ~0x20, d &= ~0x80000;
    r[REG_RAX] = a, r[REG_RBX] = b, r[REG_RCX] = c, r[REG_RDX] = d;
    r[REG_RIP] += 2;
}

int hide_avx512(void)
{
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    return sigaction(SIGSEGV, &action, 0) || permit_cpuid(0);
}
"""


def hide_avx512():
    """From the libraries that this process loads from now on."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "hide.c"), Path(folder, "hide.so")
        source.write_text(HANDLER)
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        if ctypes.CDLL(str(library)).hide_avx512():
            raise SystemExit("This system cannot trap cpuid. Use a processor without AVX-512.")


def main():
    if "avx512f" in Path("/proc/cpuinfo").read_text():
        hide_avx512()

    from benchmarks import inference, networks
    from catenary.engines.cores import permitted_cores
    from catenary.engines.native.runtime.jit import current_target

    assert current_target().vector_bytes == 32
    job = networks.Job((13, 40, 24, 1), 0, 0, "tanh")
    inference.predictions(job, 200_000, permitted_cores(), repeats=10, target=1.7)
