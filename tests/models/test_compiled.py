"""The kernels' cache notices an edit in any file that a kernel is built from, and in no other."""

import os
import subprocess
import sys

import pytest

FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "unrelated.py": "NAME = 'old'\n",
    "callee.py": """
from typing import NamedTuple

from clintopics.models.compiled import inlined
from toy.constants import STEP

class Pair(NamedTuple):
    left: int
    right: int

def new_pair():
    return Pair(10, 3)

@inlined
def combine(pair):
    return pair.left + pair.right + STEP
""",
    "caller.py": """
from clintopics.models.compiled import kernel
from toy import callee

@kernel
def twice(pair):
    return 2 * callee.combine(pair)
""",
}
PROGRAM = """
from toy import callee, caller, unrelated

result = caller.twice(callee.new_pair())
print(result, "cached" if caller.twice.stats.cache_hits else "compiled")
"""


@pytest.mark.slow
def test_a_kernel_is_recompiled_only_when_one_of_its_sources_changes(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    for name, text in FILES.items():
        (package / name).write_text(text)

    def edit(name, old, new):
        (package / name).write_text((package / name).read_text().replace(old, new))

    def run():
        command = [sys.executable, "-B", "-c", PROGRAM]  # -B: bytecode misses edits within a second
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert run() == "28 compiled"
    edit("unrelated.py", "old", "new")
    assert run() == "28 cached"
    edit("callee.py", "pair.left + pair.right", "pair.left - pair.right")
    assert run() == "16 compiled"
    edit("constants.py", "1", "5")
    assert run() == "24 compiled"
    edit("callee.py", "Pair", "Couple")  # the old cache files name a class that is now gone
    assert run() == "24 compiled"
