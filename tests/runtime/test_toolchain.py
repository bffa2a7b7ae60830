"""The name of a cached kernel changes with all that generates it, however the package was installed."""

import py_compile
import re
import shutil
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numba
import pytest
from fresh_process import PACKAGE, copy_of_the_package, run

from numba_act._runtime import toolchain
from numba_act._runtime.cache import cached, unique_name

LEAVES_CODE_ALONE = re.compile(
    r"""DUMP_.*|DEBUG(_PRINT_.*|_ARRAY_OPT(_STATS)?|_CACHE|_FRONTEND|_INLINE_CLOSURE|_TYPEINFER)?|.*TRACE.*|.*WARN.*
    |ANNOTATE|COLOR_SCHEME|DEVELOPER_MODE|DIFF_IR|GDB_BINARY|HIGHLIGHT_DUMPS|HTML|JIT_COVERAGE|LLVM_PASS_TIMINGS
    |NRT_STATS|PARALLEL_DIAGNOSTICS|SHOW_HELP|ENABLE_SYS_MONITORING|RUNNING_UNDER_PROFILER|USE_LLVMLITE_MEMORY_MANAGER
    |.*CACHE.*|.*THREAD.*|DISABLE_(JIT|CUDA)|ENABLE_CUDASIM|IS_.*|MACHINE_BITS|PYVERSION|_.*
    |CUDA_(.*LOG.*|DEALLOCS_.*|ARRAY_INTERFACE_SYNC|DRIVER|MEMORY_MANAGER|USE_NVIDIA_BINDING|NRT_STATS)
    |CUDA_(DEFAULT_PTX_CC|.*_PATHS?|DEBUG_POLY.*)  # for compile_ptx, for C++ sources, and the toolkit's own abilities
    """,
    re.VERBOSE,
)


def test_every_setting_of_numbas_is_in_the_name_or_known_to_leave_code_alone():
    others = {name for name in vars(numba.config) if name.isupper()} - set(toolchain.SETTINGS)
    assert [name for name in others if not LEAVES_CODE_ALONE.fullmatch(name)] == []


def test_each_setting_changes_the_name(monkeypatch):
    names = {unique_name("kernel")}
    for setting in toolchain.SETTINGS:
        monkeypatch.setattr(numba.config, setting, "changed", raising=False)
        names.add(unique_name("kernel"))
    assert len(names) == 1 + len(toolchain.SETTINGS)


def test_code_is_not_saved_if_a_setting_changed_while_it_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert cached("kernel", lambda: monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1) or b"code") == b"code"
    assert not list(tmp_path.iterdir())


def test_interpreters_and_their_abis_are_told_apart(monkeypatch):
    digests = [toolchain._digest(), toolchain._digest()]
    monkeypatch.setattr(sys, "version", "3.99.0")
    digests.append(toolchain._digest())
    monkeypatch.setattr(toolchain, "EXTENSION_SUFFIXES", [".cpython-399t.so", *EXTENSION_SUFFIXES[1:]])
    digests.append(toolchain._digest())
    assert digests[0] == digests[1] is not None
    assert len(set(digests)) == 3


def without_sources(package):
    for source in list(package.rglob("*.py")):
        py_compile.compile(source, source.with_suffix(".pyc"), source.name, doraise=True)
        source.unlink()


@pytest.mark.parametrize("form", ["zip", "bytecode", "zip of bytecode"])
def test_releases_that_are_not_folders_of_sources_are_told_apart(tmp_path, form):
    releases = []
    for name, multiplication in [("old", "fmul"), ("new", "fadd")]:
        package = copy_of_the_package(tmp_path / name)
        generator = package / "_graph" / "primitives.py"
        generator.write_text(generator.read_text("utf-8").replace("fmul", multiplication), "utf-8")
        if "bytecode" in form:
            without_sources(package)
        releases.append(shutil.make_archive(package.parent, "zip", package.parent) if "zip" in form else package.parent)
    script = f"""
        import sys

        for release in {[*map(str, releases), str(releases[0])]}:
            sys.modules["numba_act"] = package = type(sys)("numba_act")  # the runtime alone, which can be loaded again
            package.__path__ = [release + {str(Path("/numba_act"))!r}]
            from numba_act._runtime import toolchain

            print(toolchain.DIGEST.hex())
            for name in [name for name in sys.modules if name.startswith("numba_act")]:
                del sys.modules[name]
    """
    old, new, old_again = run(script).split()
    assert old == old_again != new


def test_nothing_is_cached_where_the_generators_cannot_be_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys.modules["numba_act"], "__path__", [str(tmp_path)])
    monkeypatch.setattr(toolchain, "DIGEST", toolchain._digest())
    assert [cached("kernel", lambda code=code: code) for code in (b"old", b"new")] == [b"old", b"new"]
    assert not list(tmp_path.iterdir())


def test_a_freezer_finds_every_module_by_its_import_statement():
    computed = re.compile(r"\b(import_module|__import__)\(")
    importers = {path.name for path in PACKAGE.rglob("*.py") if computed.search(path.read_text("utf-8"))}
    assert importers <= {"pickles.py", "rebinding.py"}  # they import only what a user's own file or formula names
