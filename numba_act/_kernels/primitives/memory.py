"""Raw memory and C functions, for code that runs on the CPU. An address is an integer, and a word is 8 bytes."""

from llvmlite import ir

from ..._runtime.processor import processor
from .bridge import BYTE, INT32, INT64, Primitive, call_named, primitive

CACHE_LINE = 64  # bytes

_UNUSUAL_MXCSR = 0xE040  # flush-to-zero of results and of inputs, and directed rounding
_UNUSUAL_FPCR = 0x07C80007  # those too, and Arm's other rules for NaN and float16


def _pointer_to(kind: ir.Type) -> Primitive:
    return primitive(lambda builder, address: builder.inttoptr(address, kind.as_pointer()))


# Each makes an address into something to index, as in `words(address)[k]`.
words = _pointer_to(INT64)
half_words = _pointer_to(INT32)
floats = _pointer_to(ir.FloatType())
doubles = _pointer_to(ir.DoubleType())


def _item(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value, kind: ir.Type) -> ir.Value:
    start = builder.inttoptr(address, BYTE.as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())


@primitive
def load_bytes(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value, size: ir.Constant) -> ir.Value:
    """That many bytes, aligned or not."""
    return builder.load(_item(builder, address, offset, ir.VectorType(BYTE, size.constant)), align=1)


@primitive
def store_bytes(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value, item: ir.Value) -> None:
    builder.store(item, _item(builder, address, offset, item.type), align=1)


@primitive
def as_word(builder: ir.IRBuilder, item: ir.Value) -> ir.Value:
    """What `load_bytes` gave, as an unsigned integer."""
    return builder.zext(builder.bitcast(item, ir.IntType(8 * item.type.count)), INT64)


@primitive
def stack(builder: ir.IRBuilder, size: ir.Value) -> ir.Value:
    """The address of `size` bytes, which last until the function returns."""
    space = builder.alloca(BYTE, size)
    space.align = CACHE_LINE
    return builder.ptrtoint(space, INT64)


@primitive
def call(builder: ir.IRBuilder, function: str | ir.Value, *arguments: ir.Value) -> ir.Value:
    """Call a C function on words, by name or address. Cut the result down if it is narrower than a word."""
    kind = ir.FunctionType(INT64, [INT64] * len(arguments))
    if isinstance(function, str):
        declared = builder.module.globals.get(function) or ir.Function(builder.module, kind, function)
        function = builder.ptrtoint(declared, INT64)
    pointer = builder.inttoptr(function, kind.as_pointer())
    return builder.call(pointer, [builder.sext(argument, INT64) for argument in arguments])


@primitive
def fence(builder: ir.IRBuilder) -> None:
    builder.fence("seq_cst")


def _control_register(builder: ir.IRBuilder, instruction: str, value: ir.Value) -> ir.Value:
    """x86 reads and writes it only through memory. This puts `value` there first, and returns what is there after."""
    with builder.goto_entry_block():
        slot = builder.alloca(INT32)
    builder.store(builder.trunc(value, INT32), slot)
    call_named(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), slot)
    return builder.zext(builder.load(slot), INT64)


@primitive
def floating_point_mode(builder: ir.IRBuilder) -> list[ir.Value]:
    """The thread's mode, and the same without flush-to-zero and with ordinary rounding."""
    if processor().x86:
        mode = _control_register(builder, "stmxcsr", INT64(0))
        unusual = _UNUSUAL_MXCSR
    elif processor().arm:
        mode = call_named(builder, "llvm.aarch64.get.fpcr", INT64)
        unusual = _UNUSUAL_FPCR
    else:
        return [INT64(0), INT64(0)]
    return [mode, builder.and_(mode, INT64(~unusual))]


@primitive
def set_floating_point_mode(builder: ir.IRBuilder, mode: ir.Value) -> None:
    if processor().x86:
        _control_register(builder, "ldmxcsr", mode)
    elif processor().arm:
        call_named(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
