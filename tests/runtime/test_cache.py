"""The disk cache saves compiling, and never gives the wrong code, whatever has happened to it."""

import shutil

import numba
import pytest
from fresh_process import copy_of_the_package, finish, run, start

from numba_act._runtime.cache import cached, unique_name

COUNTING = """
    import numpy as np
    from numba.core import event
    import numba_act as na

    compiled = event.RecordingListener()
    event.register("numba:compile", compiled)
"""
CALLS = """
    x = np.tile(np.float32([-3, 2]), 2**17)
    expected = {na.relu: [0, 2], na.abs: [3, 2], na.square: [9, 4], na.identity: [-3, 2]}
    for op in list(expected)[SHIFT:] + list(expected)[:SHIFT]:
        assert (op(x).reshape(-1, 2) == expected[op]).all(), op
    print("compiled" if compiled.buffer else "cached")
"""
DAMAGE = {
    "emptied": lambda code: b"",
    "truncated": lambda code: code[: len(code) // 2],
    "zeroed": lambda code: bytes(len(code)),
    "zeroed after its header": lambda code: code[:32] + bytes(len(code) - 32),
    "one bit flipped": lambda code: code[:-1] + bytes([code[-1] ^ 1]),
    "extended": lambda code: code + b"\0",
}

each_layer = pytest.mark.parametrize("layer", ["workqueue", "omp"])


def start_calls(folder, layer, shift=0):
    environment = {"NUMBA_CACHE_DIR": folder, "NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": 2}
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    return start(COUNTING, f"SHIFT = {shift}", CALLS, **environment)


@pytest.fixture(scope="module")
def raced_for(tmp_path_factory):
    """A cache that three processes filled at once, each taking the ops in a different order."""
    folder = tmp_path_factory.mktemp("cache")
    racers = [start_calls(folder, layer, shift) for shift, layer in enumerate(["workqueue", "default", "default"])]
    assert "compiled" in [finish(racer) for racer in racers]
    return folder


@each_layer
def test_after_a_race_each_op_comes_from_the_cache_and_is_itself(raced_for, layer):
    assert finish(start_calls(raced_for, layer)) == "cached"
    assert not list(raced_for.glob("numba_act/*.*")), "drafts were left behind"


@each_layer
def test_damaged_and_misplaced_files_are_compiled_again_and_mended(raced_for, tmp_path, layer):
    shutil.copytree(raced_for, tmp_path, dirs_exist_ok=True)
    relu, absolute, square, identity = (
        next(tmp_path.glob(f"numba_act/{name}_*")) for name in ("relu", "abs", "square", "identity")
    )
    relu.write_bytes(absolute.read_bytes())
    square.write_bytes(DAMAGE["truncated"](square.read_bytes()))
    identity.write_bytes(DAMAGE["zeroed after its header"](identity.read_bytes()))
    assert [finish(start_calls(tmp_path, layer)) for _ in range(2)] == ["compiled", "cached"]


@each_layer
def test_a_folder_that_cannot_be_made(tmp_path, layer):
    (tmp_path / "file").touch()
    assert finish(start_calls(tmp_path / "file" / "cache", layer)) == "compiled"


def test_a_new_parameter_or_shape_compiles_nothing():
    script = """
        na.elu(np.ones(5, np.float32), 0.5)
        compiled.buffer.clear()
        na.elu(np.ones((7, 3), np.float32), 0.25)
        print(len(compiled.buffer))
    """
    assert run(COUNTING, script) == "0"


@pytest.fixture
def in_a_copy(tmp_path):
    """Runs scripts on a copy of the package, with `edit` to change its sources."""
    copy_of_the_package(tmp_path)
    prelude = """
        from pathlib import Path
        import numpy as np

        def edit(file, old, new):
            source = Path("numba_act", file)
            assert old in source.read_text("utf-8")
            source.write_text(source.read_text("utf-8").replace(old, new), "utf-8")

        def square():
            import numba_act as na
            print(na.square(np.float32(3)))
    """
    return lambda script: run(
        prelude, script, root=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache", PYTHONDONTWRITEBYTECODE=1
    )


BREAK_MULTIPLICATION = "edit('_graph/primitives.py', 'fmul', 'fadd')"


def test_an_edit_to_a_helper_is_seen(in_a_copy):
    assert in_a_copy("square()") == "9.0"
    assert in_a_copy(f"{BREAK_MULTIPLICATION}; square()") == "6.0"


def test_a_process_that_outlives_an_upgrade_does_not_save_old_code_as_new(in_a_copy):
    assert in_a_copy(f"import numba_act._kernels.cpu; {BREAK_MULTIPLICATION}; square()") == "9.0"
    assert in_a_copy("square()") == "6.0"


def test_kernels_from_two_processes_keep_their_own_helpers(tmp_path):
    script = """
        import ctypes, math, os
        from numba import njit
        from numba_act._kernels.tasks import task
        from numba_act._runtime.numba_internals import BARE

        def define(shift):
            sines = " + ".join(f"math.sin(x + {k})" for k in range(200))
            helper = njit(**BARE)(eval(f"lambda shift: lambda x: shift + int(({sines}) / 200)")(shift))
            return njit(**BARE)(lambda x: helper(x) + helper(x + 1))  # the helper is too long for LLVM to inline

        for shift in map(int, os.environ["SHIFTS"]):
            print(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(task("shifted", lambda: define(shift), shift))(0))
    """
    printed = [run(script, NUMBA_CACHE_DIR=tmp_path, SHIFTS=shifts).split() for shifts in ("1", "2", "12")]
    assert printed == [["2"], ["4"], ["2", "4"]]


def test_an_edit_to_a_formula_of_the_same_name_is_seen(tmp_path):
    for factor in (2, 3):
        (tmp_path / f"model_{factor}.py").write_text(f"def scaled(x):\n    return {factor} * x\n")
        script = f"""
            import sys
            sys.path.append({str(tmp_path)!r})
            from model_{factor} import scaled
            print(na.activation(scaled)(np.float32(1)))
        """
        assert float(run(COUNTING, script, NUMBA_CACHE_DIR=tmp_path)) == factor


@pytest.mark.parametrize("setting", [{"NUMBA_OPT": 1}, {"NUMBA_CPU_NAME": "generic"}], ids=["flags", "processor"])
def test_code_compiled_under_other_settings_is_not_used(raced_for, tmp_path, setting):
    shutil.copytree(raced_for, tmp_path, dirs_exist_ok=True)
    script = "assert na.relu(np.float32(2)) == 2; print(bool(compiled.buffer))"
    assert run(COUNTING, script, NUMBA_CACHE_DIR=tmp_path, **setting) == "True"


def test_unoptimised_code_runs_and_is_not_saved(tmp_path):
    assert run(COUNTING, "print(na.relu(np.float32(2)))", NUMBA_CACHE_DIR=tmp_path, NUMBA_OPT=0) == "2.0"
    assert not list(tmp_path.iterdir())


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert cached("kernel", lambda: b"old code" * 20) == b"old code" * 20
    return tmp_path / "numba_act" / "kernel"


def test_a_sound_file_is_a_hit(entry):
    assert cached(entry.name, lambda: b"new code") == b"old code" * 20


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damage_is_a_miss(entry, damage):
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert cached(entry.name, lambda: b"new code") == b"new code"
    assert cached(entry.name, lambda: b"newer code") == b"new code"


def test_a_failure_to_save_leaves_no_draft(entry):
    entry.unlink()
    entry.mkdir()
    assert cached(entry.name, lambda: b"new code") == b"new code"
    assert list(entry.parent.iterdir()) == [entry]


def test_names_are_plain_and_tell_apart_labels_that_look_alike():
    labels = ["σ forward", "τ forward", "../a/b", "x" * 300 + "1", "x" * 300 + "2"]
    names = [unique_name(label) for label in labels]
    assert len(set(names)) == len(labels)
    assert all(name.isascii() and name.isidentifier() and len(name) < 200 for name in names)
