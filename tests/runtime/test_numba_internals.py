"""Each use of Numba's private interface, so that a release which changes one fails here, by name."""

import ctypes
import pickle
import re
import threading
from pathlib import Path

import numba
import pytest
from fresh_process import PACKAGE, run
from llvmlite import binding, ir
from numba.extending import intrinsic

from numba_act._kernels.tasks import compiled
from numba_act._runtime import cuda, numba_internals


@pytest.fixture(scope="module")
def adder():
    return compiled(numba.njit(**numba_internals.BARE)(lambda a, b, c: a + b * c), "adder_under_test")


def test_an_inner_function_is_compiled_with_no_entry_point_for_c(adder):
    inner = compiled(numba.njit(**numba_internals.INNER)(lambda a: a + 1), "inner_under_test")
    assert "cfunc." in numba_internals.assembly(adder)
    assert "cfunc." not in numba_internals.assembly(inner)


def test_no_other_file_imports_numbas_insides():
    private = re.compile(r"^\s*(from|import) numba\.(core|misc|np|cpython|parfors)\b", re.MULTILINE)
    assert [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text("utf-8"))] == [
        "numba_internals.py"
    ]


def test_every_name_is_under_a_test_here():
    names = re.findall(
        r"^(?:def )?([A-Za-z]\w*)(?:\(| = )", Path(numba_internals.__file__).read_text("utf-8"), re.MULTILINE
    )
    assert names
    assert [name for name in names if f"numba_internals.{name}" not in Path(__file__).read_text("utf-8")] == []


def test_the_compiler_lock_is_the_one_that_numba_compiles_under():
    with numba_internals.COMPILER_LOCK, numba_internals.COMPILER_LOCK:  # and it is reentrant
        function = numba.njit(lambda: 1)
        other = threading.Thread(target=function)
        other.start()
        other.join(1)
        assert not function.signatures
    other.join()
    assert function.signatures


def test_jitted_is_what_njit_returns(adder):
    assert isinstance(adder, numba_internals.Jitted)


def test_attribute_template():
    class Template(numba_internals.AttributeTemplate):
        def resolve_backward(self, owner):
            return owner

    assert Template(None).resolve(numba.float32, "backward") is numba.float32


def test_host_description():
    triple, name, features = numba_internals.host_description()
    assert triple == binding.get_process_triple()
    assert name == (numba.config.CPU_NAME or binding.get_host_cpu_name())
    assert all(feature[0] in "+-" for feature in features.split(",") if feature)


def test_cache_folder(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "chosen")
    assert numba_internals.cache_folder() == "chosen"
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert "numba" in Path(numba_internals.cache_folder()).parts


def test_threads_start_without_multiprocessing():
    script = """
        import multiprocessing, numba
        from numba_act._runtime import numba_internals

        numba_internals.forgo_process_lock()
        numba.get_num_threads()
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert run(script) == "None"


def test_object_code_runs_in_another_process(adder, tmp_path):
    (tmp_path / "code").write_bytes(numba_internals.object_code(adder))
    script = f"""
        import ctypes, pathlib
        from numba_act._runtime import numba_internals

        address = numba_internals.load_object_code(pathlib.Path({str(tmp_path / "code")!r}).read_bytes())
        print(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(address)(2, 3, 4))
    """
    assert run(script) == "14"


def test_assembly(adder):
    assert re.search(r"adder_under_test.*(mul|madd)", numba_internals.assembly(adder), re.DOTALL)


def test_the_symbol_of_the_thread_count():
    before = numba.get_num_threads()
    count = ctypes.CFUNCTYPE(ctypes.c_int)(binding.address_of_symbol(numba_internals.GET_NUM_THREADS))
    assert count() == before
    numba.set_num_threads(1)
    try:
        assert count() == 1
    finally:
        numba.set_num_threads(before)


def test_a_linked_module_is_beyond_the_callers_fastmath():
    kind, big = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()]), ir.DoubleType()(2.0**52)

    def emit(module):
        function = ir.Function(module, kind, "rounded_under_test")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(builder.fsub(builder.fadd(function.args[0], big), big))
        return module

    @intrinsic
    def rounded(_, x):
        def lower(context, builder, signature, args):
            numba_internals.link_module(context, emit(context.create_module("under_test")))
            return builder.call(ir.Function(builder.module, kind, "rounded_under_test"), args)

        return x(x), lower

    assert numba.njit(fastmath=True)(lambda x: rounded(x))(2.25) == 2


def test_add_attributes():
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "under_test")
    numba_internals.add_attributes(function, '"made-up"="yes"')
    assert '"made-up"="yes"' in str(binding.parse_assembly(str(function.module)))


def test_pickle_by_value():
    factor = 3
    assert pickle.loads(numba_internals.pickle_by_value(lambda x: factor * x))(2) == 6


def test_compilable_capabilities():
    pytest.importorskip("numba_cuda")
    cuda.compiler()
    assert {(7, 5), (9, 0)} <= set(numba_internals.compilable_capabilities())


@pytest.mark.gpu
def test_cubin():
    def nothing(x):
        pass

    with cuda.on(0):
        entry, code = numba_internals.cubin(cuda.require().jit(nothing).compile((numba.int64,)))
    assert code.startswith(b"\x7fELF")
    assert cuda.load_kernel(0, entry, code)


def test_an_object_is_saved_with_a_function_and_with_its_callers():
    """The tests of cached callers cover `numba_internals.save_with_gpu_code`, and
    `numba_internals.rebuild_gufunc_loops_with_passengers`.
    """

    @intrinsic
    def marked(_):
        def lower(context, builder, *_):
            numba_internals.save_with_cpu_code(context, builder.module, "the passenger")
            return context.get_dummy_value()

        return numba.none(), lower

    inner = numba.njit(lambda: marked())
    outer = numba.njit("none()")(lambda: inner())
    assert b"the passenger" in numba_internals.pickle_by_value(outer.overloads[()]._find_referenced_environments())


def test_the_count_of_threads_is_numbas_own():
    before = numba.get_num_threads()
    assert numba_internals.thread_count() == before
    numba_internals.set_thread_count(before + 1)
    try:
        assert numba.get_num_threads() == before + 1
    finally:
        numba.set_num_threads(before)
