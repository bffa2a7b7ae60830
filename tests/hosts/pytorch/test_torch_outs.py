"""Outs that overlap are refused under compilers and transforms, as in eager mode. Others are written."""

import pytest
import torch

import numba_act as na
import numba_act.torch

X = torch.tensor([1.0, 2.0, 3.0])
BY_GATE, BY_UP = [2, 8, 18], [1, 4, 9]
OVERLAP = r"out\[0\] and out\[1\] overlap"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def gradients(first, second):
    return na.reglu.backward(X, X, 2 * X, out=(first, second))


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager"} | options)


@pytest.mark.parametrize(
    "call",
    [
        lambda memory: compiled(gradients)(memory[:3], memory[1:4]),
        lambda memory: compiled(gradients, dynamic=True)(memory[:3], memory[2:5]),
        lambda memory: compiled(gradients)(memory[:3], memory.detach()[:3]),
        lambda memory: compiled(lambda out: gradients(out, out))(memory[:3]),
        lambda memory: compiled(lambda whole: gradients(whole[:3], whole[1:4]))(memory),
        lambda memory: compiled(lambda x: gradients(*[(whole := x + 1)[:3], whole[1:4]]))(memory),
        lambda memory: torch.vmap(lambda whole: gradients(whole[:3], whole[1:4]))(memory.view(2, 4)),
        lambda memory: torch.export.export(Gradients(1), (memory,)),
    ],
    ids=["arguments", "dynamic", "detached", "one tensor", "slices", "intermediate", "vmap", "export"],
)
def test_two_outs_that_overlap(call):
    memory = torch.zeros(8)
    with pytest.raises(ValueError, match=OVERLAP):
        call(memory)
    assert not memory.any()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_graph_that_was_compiled_for_separate_outs_refuses_ones_that_overlap(backend):
    function, memory = compiled(gradients, backend=backend, fullgraph=True), torch.zeros(8)
    assert [out.tolist() for out in function(torch.zeros(3), torch.zeros(3))] == [BY_GATE, BY_UP]
    with pytest.raises(ValueError, match=OVERLAP):
        function(memory[:3], memory[1:4])
    assert not memory.any()


def test_a_refused_call_can_be_mended():
    function, memory = compiled(gradients), torch.zeros(8)
    with pytest.raises(ValueError, match=OVERLAP):
        function(memory[:3], memory[1:4])
    assert [out.tolist() for out in function(torch.zeros(3), torch.zeros(3))] == [BY_GATE, BY_UP]


def test_an_out_that_overlaps_itself():
    function = compiled(lambda x, out: na.square(x, out=out))
    with pytest.raises(ValueError, match="out overlaps itself"):
        function(torch.ones(2, 2), torch.zeros(3).unfold(0, 2, 1))


class Gradients(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.start = start

    def forward(self, whole):
        gradients(whole[:3], whole[self.start : self.start + 3])
        return whole + 0


def test_outs_that_only_share_a_tensor_are_written():
    memory = torch.zeros(6)
    compiled(lambda whole: gradients(whole[::2], whole[1::2]), fullgraph=True)(memory)
    assert memory.view(3, 2).T.tolist() == [BY_GATE, BY_UP]
    program = torch.export.export(Gradients(3), (torch.zeros(6),), strict=True)
    assert program.module()(torch.zeros(6)).tolist() == BY_GATE + BY_UP
    assert {str(node.target) for node in program.graph.nodes if "numba_act" in str(node.target)} == {
        "numba_act.call.default"
    }


def test_equal_outs_that_the_compiler_may_merge_are_written():
    function = compiled(lambda x: torch.cat(gradients(x.clone(), x.clone())), backend="inductor", fullgraph=True)
    assert function(torch.zeros(3)).tolist() == BY_GATE + BY_UP


def test_an_out_that_partly_overlaps_an_input_gets_the_result_for_a_copy():
    memory = torch.arange(5.0)
    compiled(lambda x, out: na.square(x, out=out), fullgraph=True)(memory[:4], memory[1:])
    assert memory.tolist() == [0, 0, 1, 4, 9]
