"""The selective scan in float32 on a CPU, compiled so that the states never leave the cache.

Channels are taken LANES at a time, as one LLVM vector, and the last block of them is padded with zeros. The vector
type is in this file because numba renews its cache only when the file of the kernel itself changes.
"""

import ctypes
import math
import operator
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

Floats = NDArray[np.float32]
types: Any = numba.types  # its stubs are incomplete

LANES = 16
INTERVAL = 32  # steps between saved states
_LOG2_E, _LN_2 = math.log2(math.e), math.log(2)
# The coefficients of f^0 to f^5, in pairs, that give 2^f for |f| <= 1/2 with a relative error of 1e-7.
_POWER_OF_TWO = ((1.0, 0.693147), (0.24022242, 0.05550734), (0.009671518, 0.0013264735))
_FLUSH = 0x8040  # the bits of x86's MXCSR that read and write subnormal numbers as zero
_X86 = platform.machine().lower() in ("x86_64", "amd64")
_TASK = ctypes.CFUNCTYPE(None)

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class _Vector(types.Type):  # type: ignore[misc]
    """LANES floats in registers, with + and *."""


_VECTOR = _Vector("Vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _VECTOR if left == right == _VECTOR else None)
    lower_builtin(operation, _Vector, _Vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args, flags=["contract"])
    )


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes `emit(builder, *values)` callable in a kernel. It gets an (array, *index) tuple as an address."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = cgutils.unpack_tuple(builder, args[0])
            for n, kind in enumerate(signature.args[0]):
                if isinstance(kind, types.BaseTuple):
                    array, *index = cgutils.unpack_tuple(builder, values[n])
                    array = context.make_array(kind[0])(context, builder, array)
                    values[n] = cgutils.get_item_pointer(context, builder, kind[0], array, index)
            value = emit(builder, *values)
            return context.get_dummy_value() if result == types.void else value

        return intrinsic(lambda typing, *args: (result(types.StarArgTuple.from_types(args)), generate))

    return decorate


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT(0)), empty, _INTS(None))


def _mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(LANES))), _repeat(builder, builder.trunc(count, _INT)))


@_instruction(_VECTOR)
def _fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, addend)


@_instruction(_VECTOR)
def _spread(builder: Any, value: Any) -> Any:
    return _repeat(builder, builder.fptrunc(value, ir.FloatType()))


@_instruction(_VECTOR)
def _load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)


@_instruction(types.void)
def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, _FLOATS.as_pointer()), align=4)


@_instruction(types.void)
def _add(builder: Any, address: Any, vector: Any) -> None:
    address = builder.bitcast(address, _FLOATS.as_pointer())
    builder.store(builder.fadd(builder.load(address, align=4), vector, flags=["contract"]), address, align=4)


@_instruction(_VECTOR)
def _read(builder: Any, address: Any) -> Any:
    """One float, in every lane."""
    return _repeat(builder, builder.load(address))


@_instruction(_VECTOR)
def _load_first(builder: Any, address: Any, count: Any) -> Any:
    """Reads at most `count` floats, and pads them with zeros."""
    name = f"llvm.masked.load.v{LANES}f32.p0"
    return _call(builder, name, _FLOATS, address, _INT(4), _mask(builder, count), _FLOATS(None))


@_instruction(types.void)
def _store_first(builder: Any, address: Any, count: Any, vector: Any) -> None:
    with builder.if_else(builder.icmp_signed("<", count, count.type(LANES))) as (some, every):
        with some:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            _call(builder, name, ir.VoidType(), vector, address, _INT(4), _mask(builder, count))
        with every:  # a masked store is slow on AMD's processors
            builder.store(vector, builder.bitcast(address, _FLOATS.as_pointer()), align=4)


@_instruction(types.void)
def _store_sum(builder: Any, address: Any, vector: Any) -> None:
    while (half := vector.type.count // 2) > 0:
        picks = (ir.VectorType(_INT, half)(list(range(start, start + half))) for start in (0, half))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, pick) for pick in picks))
    builder.store(builder.extract_element(vector, _INT(0)), address)


@_instruction(_VECTOR)
def _exp2(builder: Any, z: Any) -> Any:
    """2^z for z < 127, as 2^round(z) times a polynomial. It is 1 at 0 and 0 from -127 down, and keeps a NaN."""

    def constant(value: float) -> Any:
        return _FLOATS([value] * LANES)

    def fma(*args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *args)

    z = builder.select(builder.fcmp_ordered("<", z, constant(-127)), constant(-127), z)
    shift = constant(1.5 * 2**23 + 127)  # adding it rounds z, and leaves the biased exponent in the lowest bits
    rounded = builder.fadd(z, shift)
    fraction = builder.fsub(z, builder.fsub(rounded, shift))
    # Estrin's scheme: the kernels wait on the depth of this calculation more than on its size.
    square = builder.fmul(fraction, fraction)
    low, middle, high = (fma(constant(odd), fraction, constant(even)) for even, odd in _POWER_OF_TWO)
    power = fma(fma(high, square, middle), square, low)
    exponent = builder.shl(builder.bitcast(rounded, _INTS), _INTS([23] * LANES))
    return builder.fmul(power, builder.bitcast(exponent, _FLOATS))


@_instruction(types.int64)
def _swap_flush(builder: Any, bits: Any) -> Any:
    """Sets this thread's _FLUSH bits and returns the old ones. Subnormal numbers are slow on x86, not on ARM."""
    if not _X86:
        return bits
    slot = cgutils.alloca_once(builder, _INT)
    _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    before = builder.load(slot)
    builder.store(builder.or_(builder.and_(before, _INT(~_FLUSH)), builder.trunc(bits, _INT)), slot)
    _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
    return builder.zext(builder.and_(before, _INT(_FLUSH)), bits.type)


@_instruction(types.int64)
def _claim(builder: Any, counter: Any) -> Any:
    """The next sequence that no thread has taken."""
    return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")


def _kernel(strided: int, contiguous: tuple[int, ...]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compiles once for all inputs: a counter, so many inputs of any strides, then arrays with these dimensions."""
    inputs = [types.Array(types.float32, 3, "A")] * strided
    signature = types.void(types.int64[::1], *inputs, *(types.Array(types.float32, n, "C") for n in contiguous))

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        try:
            return numba.njit(signature, nogil=True, cache=True)(function)
        except (RuntimeError, OSError):  # no folder for the cache can be written
            return numba.njit(signature, nogil=True)(function)

    return decorate


@_kernel(4, (3, 5, 3))
def _forward(
    counter: NDArray[np.int64], x: Floats, delta: Floats, b: Floats, c: Floats, rates: Floats, saved: Floats, y: Floats
) -> None:
    """rates is a / ln 2, (blocks, state, LANES). Fills y and saved, (batch, chunks, blocks, state, LANES)."""
    batch, length, channels = x.shape
    blocks, state, _ = rates.shape
    work = np.empty((blocks, state, 2, LANES), np.float32)
    RATE, H = 0, 1  # in work
    before = _swap_flush(_FLUSH)
    while True:
        i = _claim((counter, 0))
        if i >= batch:
            break
        for k in range(blocks):
            for n in range(state):
                _store((work, k, n, RATE, 0), _load((rates, k, n, 0)))
                _store((work, k, n, H, 0), _spread(0.0))
        for t in range(length):
            for k in range(blocks):
                if t % INTERVAL == 0:
                    for n in range(state):
                        _store((saved, i, t // INTERVAL, k, n, 0), _load((work, k, n, H, 0)))
                d = k * LANES
                step = _load_first((delta, i, t, d), channels - d)
                u = step * _load_first((x, i, t, d), channels - d)
                total = _spread(0.0)
                for n in range(state):
                    decay = _exp2(step * _load((work, k, n, RATE, 0)))
                    h = _fma(decay, _load((work, k, n, H, 0)), u * _read((b, i, t, n)))
                    _store((work, k, n, H, 0), h)
                    total = total + h * _read((c, i, t, n))
                _store_first((y, i, t, d), channels - d, total)
    _swap_flush(before)


@_kernel(5, (3, 5, 3, 3, 4, 3, 3))
def _backward(
    counter: NDArray[np.int64],
    x: Floats,
    delta: Floats,
    b: Floats,
    c: Floats,
    dy: Floats,
    rates: Floats,
    saved: Floats,
    dx: Floats,
    ddelta: Floats,
    da: Floats,
    db: Floats,
    dc: Floats,
) -> None:
    """Fills the gradients. That of a is added to da, (batch, blocks, state, LANES), apart for each sequence."""
    batch, length, channels = x.shape
    blocks, state, _ = rates.shape
    carried = np.empty((blocks, state, LANES), np.float32)  # the gradient of the state that ends a chunk
    work = np.empty((blocks, INTERVAL, 5, LANES), np.float32)
    tape = np.empty((INTERVAL, 4, LANES), np.float32)
    STEP, U, DY, DU, DSTEP = 0, 1, 2, 3, 4  # in work, with u = delta x; the last two are sums over the state
    DECAY, PREVIOUS, DB, DC = 0, 1, 2, 3  # in tape, for one n; the last two are sums over the blocks
    zero = _spread(0.0)
    tape.fill(0)
    before = _swap_flush(_FLUSH)
    while True:
        i = _claim((counter, 0))
        if i >= batch:
            break
        carried.fill(0)
        for chunk in range(saved.shape[1] - 1, -1, -1):
            start = chunk * INTERVAL
            steps = min(INTERVAL, length - start)
            for k in range(blocks):
                d = k * LANES
                for t in range(steps):
                    step = _load_first((delta, i, start + t, d), channels - d)
                    _store((work, k, t, STEP, 0), step)
                    _store((work, k, t, U, 0), step * _load_first((x, i, start + t, d), channels - d))
                    _store((work, k, t, DY, 0), _load_first((dy, i, start + t, d), channels - d))
                    _store((work, k, t, DU, 0), zero)
                    _store((work, k, t, DSTEP, 0), zero)
            for n in range(state):
                for k in range(blocks):
                    rate = _load((rates, k, n, 0))
                    for t in range(steps):
                        _store((tape, t, DECAY, 0), _exp2(_load((work, k, t, STEP, 0)) * rate))
                    h = _load((saved, i, chunk, k, n, 0))
                    for t in range(steps):
                        _store((tape, t, PREVIOUS, 0), h)
                        h = _fma(_load((tape, t, DECAY, 0)), h, _load((work, k, t, U, 0)) * _read((b, i, start + t, n)))
                        _add((tape, t, DC, 0), h * _load((work, k, t, DY, 0)))
                    dh, drate = _load((carried, k, n, 0)), zero
                    for t in range(steps - 1, -1, -1):
                        dh = _load((work, k, t, DY, 0)) * _read((c, i, start + t, n)) + dh
                        _add((work, k, t, DU, 0), dh * _read((b, i, start + t, n)))
                        _add((tape, t, DB, 0), dh * _load((work, k, t, U, 0)))
                        dh = dh * _load((tape, t, DECAY, 0))
                        dexponent = dh * _load((tape, t, PREVIOUS, 0))
                        drate = drate + dexponent * _load((work, k, t, STEP, 0))
                        _add((work, k, t, DSTEP, 0), dexponent * rate)
                    _store((carried, k, n, 0), dh)
                    _add((da, i, k, n, 0), drate)
                for t in range(steps):
                    _store_sum((db, i, start + t, n), _load((tape, t, DB, 0)))
                    _store_sum((dc, i, start + t, n), _load((tape, t, DC, 0)))
                    _store((tape, t, DB, 0), zero)
                    _store((tape, t, DC, 0), zero)
            for k in range(blocks):
                d = k * LANES
                for t in range(steps):
                    du = _load((work, k, t, DU, 0))
                    dstep = _load((work, k, t, DSTEP, 0)) * _spread(_LN_2)
                    dstep = dstep + du * _load_first((x, i, start + t, d), channels - d)
                    _store_first((dx, i, start + t, d), channels - d, du * _load((work, k, t, STEP, 0)))
                    _store_first((ddelta, i, start + t, d), channels - d, dstep)
    _swap_flush(before)


@cache
def _openmp() -> Callable[..., None] | None:
    """GOMP_parallel(task, data, threads, flags) of the OpenMP library that torch is linked to, if there is one."""
    try:
        library = ctypes.CDLL(torch._C.__file__)
        return ctypes.CFUNCTYPE(None, _TASK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)(("GOMP_parallel", library))
    except (AttributeError, OSError):
        return None


def _run(kernel: Callable[..., None], *arrays: Floats) -> None:
    """Threads claim whole sequences, so their number changes no result."""
    task = partial(kernel, np.zeros(1, np.int64), *arrays)
    threads = torch.get_num_threads()
    if threads == 1 or len(arrays[0]) < 2:
        task()
    elif parallel := _openmp():
        # Torch's threads spin for milliseconds after each operation, so any others would have to fight for the cores.
        parallel(_TASK(task), None, threads, 0)
        task()  # finds nothing left, or raises the error that a callback cannot
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(task)
            task()


def _rows(tensor: Tensor) -> Floats:
    """Shares the tensor's memory if its last axis is contiguous, as in a slice of a wider projection."""
    return (tensor if tensor.stride(-1) == 1 else tensor.contiguous()).numpy(force=True)


class FusedScan(torch.autograd.Function):
    """Takes the arguments of `selective_scan`, whose shapes it trusts."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        (batch, length, channels), state = x.shape, a.shape[1]
        blocks = math.ceil(channels / LANES)
        padded = np.zeros((blocks * LANES, state), np.float32)
        padded[:channels] = a.numpy(force=True) * _LOG2_E
        rates = padded.reshape(blocks, LANES, state).swapaxes(1, 2).copy()
        saved = np.empty((batch, math.ceil(length / INTERVAL), *rates.shape), np.float32)
        y = np.empty(x.shape, np.float32)
        _run(_forward, *map(_rows, (x, delta, b, c)), rates, saved, y)
        ctx.save_for_backward(x, delta, b, c, torch.from_numpy(rates), torch.from_numpy(saved))
        return torch.from_numpy(y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        x, delta, b, c, rates, saved = map(_rows, ctx.saved_tensors)
        dx, ddelta, db, dc = (np.empty(array.shape, np.float32) for array in (x, delta, b, c))
        da = np.zeros((len(x), *rates.shape), np.float32)
        _run(_backward, x, delta, b, c, _rows(dy), rates, saved, dx, ddelta, da, db, dc)
        blocks, state, _ = rates.shape
        da = da.sum(axis=0).swapaxes(1, 2).reshape(blocks * LANES, state)[: x.shape[2]]
        return tuple(map(torch.from_numpy, (dx, ddelta, da, db, dc)))
