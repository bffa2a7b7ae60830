"""What ties a sweep's result to the code: the digest of the graph that its kernel computes."""

import numba_act as na


def graph_digest(name: str, backward: bool, device: str, precision: str) -> str:
    """Of an op's float32 value or slope, at its default parameters. It needs no GPU, and compiles nothing."""
    from numba_act._call import Call, _working_precision
    from numba_act._routine import formula, routine
    from numba_act._scalar.accuracy import accuracy_for

    op = na.get(name)
    form, inputs = ("backward", 2) if backward else ("forward", 1)
    working = _working_precision(Call(form, op.id, (), op._default_values, precision))
    accuracy = accuracy_for("float32", working, cuda=device == "cuda")
    dtypes = ("float32",) * (inputs + 1)
    return formula(routine(form, op.id), accuracy, "float32", dtypes, inputs, len(op._defaults)).digest
