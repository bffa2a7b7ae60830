"""Running a script in a Python process of its own, for what can be seen only once or may kill the process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numba_act

PACKAGE = Path(numba_act.__file__).parent


def start(*parts, root=PACKAGE.parent, **environment):
    """The script is the parts in turn, and imports the package from `root`. A variable given as None is unset."""
    variables = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", "\n".join(map(dedent, parts))]
    return subprocess.Popen(command, cwd=root, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process):
    """What it printed. It must end well, and with nothing on stderr."""
    with process:
        try:
            printed, complaints = process.communicate(timeout=180)
        finally:
            process.kill()
    assert (process.returncode, complaints) == (0, ""), complaints
    return printed.strip()


def run(*parts, **keywords):
    return finish(start(*parts, **keywords))


def copy_of_the_package(root):
    return shutil.copytree(PACKAGE, root / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
