"""Lists the names that the C library's usual headers take, for `export/c_text.py`. Needs gcc."""

import re
import subprocess
import textwrap
from importlib import resources
from pathlib import Path

from catenary.export.c import text

HEADERS = """
    assert complex ctype errno fenv float inttypes limits locale math setjmp signal stdarg stddef
    stdint stdio stdlib string threads time uchar wchar wctype
    arpa/inet dirent dlfcn fcntl glob iconv libgen poll pthread regex sched strings syslog unistd
    sys/file sys/ioctl sys/mman sys/resource sys/select sys/socket sys/stat sys/time sys/wait
"""
INCLUDES = "".join(f"#include <{header}.h>\n" for header in HEADERS.split())


def gcc(source: str, *options: str) -> str:
    command = ["gcc", "-D_GNU_SOURCE", *options, "-x", "c", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    return done.stdout + done.stderr


def taken_names() -> set[str]:
    """The macros, and each other word of the headers that gcc refuses as a function's name.

    The library still has `gets`, though its headers no longer do.
    """
    macros = set(re.findall(r"#define ([A-Za-z]\w*)", gcc(INCLUDES, "-E", "-dM")))
    words = sorted(set(re.findall(r"\b[A-Za-z]\w*", gcc(INCLUDES, "-E", "-P"))) - macros)
    trials = "".join(f"void {word}(const double *, double *);\n" for word in words)
    complaints = gcc(f'{INCLUDES}#line 1 "trials"\n{trials}', "-fsyntax-only")
    lines = re.findall(r"^trials:(\d+):\d+: (?:error|warning)", complaints, re.MULTILINE)
    return macros | {"gets"} | {words[int(line) - 1] for line in lines}


if __name__ == "__main__":
    # Capitals with an underscore are a third of the names, and not how functions are named.
    names = [x for x in taken_names() if not (x.isupper() and "_" in x)]
    listed = sorted(name for name in names if not text.RESERVED.fullmatch(name))
    path = Path(str(resources.files(text.__package__)), text.LIBRARY_NAMES)
    path.write_text(textwrap.fill(" ".join(listed), 100) + "\n")
