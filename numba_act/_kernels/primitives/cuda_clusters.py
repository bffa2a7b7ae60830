"""Clusters: a few blocks that run at the same time and reach each other's shared memory. They came with Hopper.

A cluster's barrier waits for all of a thread's earlier accesses to memory, which takes long. So where speed counts,
blocks send each other numbers instead. A mailbox is 8 bytes of shared memory that count what has arrived.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .bridge import INT32, INT64, Primitive, primitive
from .cuda_arithmetic import ptx, ptx_statement

MAILBOX_BYTES = 8


def _special_register(name: str) -> Primitive:
    def read(builder: ir.IRBuilder) -> ir.Value:
        return builder.asm(ir.FunctionType(INT32, []), f"mov.u32 $0, %{name};", "=r", [], side_effect=False)

    return primitive(read)


cluster_number = _special_register("clusterid.x")
cluster_size = _special_register("cluster_nctarank")  # in blocks
rank_in_cluster = _special_register("cluster_ctarank")  # of this block


@primitive
def sync_cluster(builder: ir.IRBuilder) -> None:
    """`syncthreads` for a whole cluster."""
    ptx_statement(builder, "barrier.cluster.arrive; barrier.cluster.wait;")


@intrinsic
def address_of(typing_context: Any, table: types.Array) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        return builder.ptrtoint(context.make_array(table)(context, builder, args[0]).data, INT64)

    return types.int64(table), lower


@primitive
def in_block(builder: ir.IRBuilder, address: ir.Value, rank: ir.Value) -> ir.Value:
    """The same address of shared memory, in the cluster's block of this rank."""
    return ptx(builder, "mapa.u64", INT64, address, rank)


@primitive
def open_mailbox(builder: ir.IRBuilder, mailbox: ir.Value) -> None:
    """For one thread of a block to call. It serves for one delivery."""
    ptx_statement(builder, "mbarrier.init.b64 [$0], 1; fence.mbarrier_init.release.cluster;", mailbox)


@primitive
def announce_mailboxes(builder: ir.IRBuilder) -> None:
    """Every thread calls this once its block's are open, and later `wait_for_mailboxes`, before it sends."""
    ptx_statement(builder, "barrier.cluster.arrive.relaxed;")


@primitive
def wait_for_mailboxes(builder: ir.IRBuilder) -> None:
    ptx_statement(builder, "barrier.cluster.wait;")


@primitive
def expect(builder: ir.IRBuilder, mailbox: ir.Value, size: ir.Value) -> None:
    """One thread of a block says how many bytes its delivery has."""
    ptx_statement(builder, "mbarrier.arrive.expect_tx.b64 _, [$0], $1;", mailbox, builder.trunc(size, INT32))


@primitive
def send(builder: ir.IRBuilder, address: ir.Value, number: ir.Value, mailbox: ir.Value) -> None:
    """Stores a number in some block's shared memory, and counts its bytes in a mailbox of that block."""
    bits = 32 if number.type == ir.FloatType() else 64
    ptx_statement(builder, f"st.async.mbarrier::complete_tx::bytes.f{bits} [$0], $1, [$2];", address, number, mailbox)


@primitive
def wait_for_delivery(builder: ir.IRBuilder, mailbox: ir.Value) -> None:
    retrying = "again: mbarrier.try_wait.parity.b64 arrived, [$0], 0; @!arrived bra again;"
    ptx_statement(builder, f"{{ .reg .pred arrived; {retrying} }}", mailbox)
