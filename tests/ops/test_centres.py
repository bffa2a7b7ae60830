"""Five ops have quicker ways to their centres: tables on AVX-512, and elsewhere formulas with no care for tails."""

import numpy as np
import pytest
from exact import normal, slope, value
from fresh_process import run

import numba_act as na
from numba_act._math import piece_tables as tables
from numba_act._runtime.processor import processor
from numba_act.testing._inputs import sample

OPS = [na.gelu, na.gelu_tanh, na.silu, na.sigmoid, na.tanh]
AVX2 = {"NUMBA_CPU_NAME": "znver3", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
EXACT = {
    "GELU": lambda a: value("gelu", -a) / -a,
    "GELU_SLOPE": lambda a: slope("gelu", -a),
    "GELU_TANH": lambda a: value("gelu_tanh", -a) / -a,
    "GELU_TANH_SLOPE": lambda a: slope("gelu_tanh", -a),
    "SIGMOID": lambda a: value("sigmoid", -a),
    "SIGMOID_SLOPE": lambda a: slope("sigmoid", a),
    "SILU_SLOPE": lambda a: slope("silu", -a),
    "TANH": lambda a: value("tanh", a),
}


@pytest.mark.parametrize("name", [name for name, each in vars(tables).items() if isinstance(each, tables.Pieces)])
def test_the_pieces_fit_their_function_out_to_their_reach(name):
    """In NumPy, so that any processor checks them."""
    pieces, exact = getattr(tables, name), EXACT[name.removeprefix("COARSE_")]
    a = np.linspace(0, pieces.reach, 2**14)[1:]
    numbers = np.rint(a * (pieces.density + pieces.bend * a)).astype(int)
    assert set(numbers) == set(range(32))
    centre, *coefficients = np.float32(pieces.rows)[:, numbers]
    got = sum(coefficient * (a - centre) ** power for power, coefficient in enumerate(coefficients))
    size = np.maximum(abs(exact(a)), (a < 3) / 8 * ("SLOPE" in name and "SIGMOID" not in name))
    assert (abs(got - exact(a)) / size).max() < 2.0 ** (-17.7 if "COARSE" in name else -22.7)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_an_outlier_changes_no_neighbours_bits(op):
    """A register that holds one takes another path. They fall on every lane, some far apart and some close together."""
    centre, tails = normal(2**14, scale=1).clip(-4, 4), np.resize(np.float32([-12, 50, -95, np.inf, np.nan]), 2**14)
    is_outlier = np.isin(np.arange(centre.size), np.arange(129) ** 2)
    for call in (op, lambda x, **out: op.backward(0.75, x, **out)):
        expected, x = np.where(is_outlier, call(tails), call(centre)), np.where(is_outlier, tails, centre)
        assert call(x).tobytes() == expected.tobytes()
        assert call(x, out=x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", [na.gelu_tanh, na.silu, na.sigmoid], ids=lambda op: op.name)
def test_the_centre_has_the_same_bits_beside_a_tail(op, dtype):
    x = sample(np.dtype(dtype), 2**18)
    centre = x[abs(x.astype(np.float32)) < 40]
    centre = centre[np.argsort(abs(centre.astype(np.float32)))]  # so that those within any reach lie together
    beside_tails = np.stack([centre, np.full_like(centre, -80)], axis=-1)
    assert op(beside_tails)[:, 0].tobytes() == op(centre).tobytes()


def test_an_extreme_array_parameter_gives_the_same_bits_everywhere():
    x, beta = (np.full(129, number, "bfloat16") for number in (1e20, 1e-20))
    assert np.unique(na.silu(x, beta)).size == 1


def test_a_table_may_decide_a_parameter():
    own, x = na.activation(lambda x, p=0.5: na.silu(x, beta=na.sigmoid(p))), normal(100, scale=1)
    np.testing.assert_allclose(own(x), value("silu", x, beta=1 / (1 + np.exp(-0.5))), rtol=1e-6)


@pytest.mark.skipif(not processor().avx512, reason="the other tests already run the formulas without tables here")
def test_the_formulas_without_tables_pass_too():
    tests = [f"{__file__}::test_the_centre_has_the_same_bits_beside_a_tail", "-k", "float32", "-p", "no:cacheprovider"]
    script = f"""
        import numpy as np, numba_act as na, pytest
        from numba_act._runtime.processor import processor
        from numba_act.testing import grade

        assert not processor().avx512
        for op in map(na.get, {[op.name for op in OPS]}):
            for function, backward, bound in [(op, False, 4), (op.backward, True, 8)]:
                report = grade(function, op, np.float32, backward=backward)
                assert report.worst_ulp <= bound and not report.wrong_specials, report
        assert pytest.main({tests}) == 0
    """
    run(script, **AVX2)
