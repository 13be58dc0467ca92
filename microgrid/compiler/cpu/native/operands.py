"""Write LLVM IR as arithmetic, and let Numba kernels call it.

An `Operand` is a scalar or a SIMD vector in the function being compiled, and its operators append
instructions. `inline` turns a Python function of operands into a function that kernels can call.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core.errors import RequireLiteralValue, TypingError
from numba.extending import lower_builtin, models, register_model

from .internals import AbstractTemplate, cgutils, default_manager, infer_global

Function = TypeVar("Function", bound=Callable[..., Any])


class Vector(types.Type):
    """The Numba type of `count` lanes of `dtype`, held in SIMD registers."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, llvm_type(vector.dtype, vector.count))


def is_float(dtype: types.Type) -> bool:
    return isinstance(dtype, types.Float)


def is_signed(dtype: types.Type) -> bool:
    return getattr(dtype, "signed", False)


def width(dtype: types.Type) -> int:
    return getattr(dtype, "bitwidth", 1)


def llvm_type(dtype: types.Type, count: int = 0) -> ir.Type:
    """The type of a vector of `count` lanes, or of a scalar if `count` is 0."""
    floats = {types.float64: ir.DoubleType(), types.float32: ir.FloatType()}
    lane = floats[dtype] if is_float(dtype) else ir.IntType(width(dtype))
    return ir.VectorType(lane, count) if count else lane


def positions(values: Any) -> ir.Constant:
    """The lane numbers that a shuffle picks."""
    return ir.Constant(llvm_type(types.int32, len(values)), list(values))


def _arithmetic(floating: str, integer: str, boolean: str = "") -> tuple[Callable, Callable]:
    """An operator and its reflection, from the instruction for each kind of dtype."""

    def apply(left: Any, right: Any) -> Operand:
        x, y = alike(left, right)
        if floating == "fdiv":
            x, y = x.floating(), y.floating()
        name = floating if is_float(x.dtype) else boolean if x.dtype == types.boolean else integer
        if not name:
            raise TypingError(f"{floating or integer} is not defined for {x.type}")
        return x.holding(getattr(x.builder, name)(x.value, y.value))

    return apply, lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Any:
    def apply(left: Any, right: Any) -> Operand:
        x, y = alike(left, right)
        if is_float(x.dtype):
            compare = x.builder.fcmp_unordered if symbol == "!=" else x.builder.fcmp_ordered
        else:
            compare = x.builder.icmp_signed if is_signed(x.dtype) else x.builder.icmp_unsigned
        return x.holding(compare(symbol, x.value, y.value), types.boolean)

    return apply


@dataclass(eq=False)
class Operand:
    """A value in the function that `builder` is writing. A scalar has `count` 0."""

    builder: ir.IRBuilder
    value: ir.Value
    dtype: types.Type
    count: int = 0
    literal: int | None = None

    __add__, __radd__ = _arithmetic("fadd", "add", "or_")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul", "and_")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "")
    __and__, __rand__ = _arithmetic("", "and_", "and_")
    __or__, __ror__ = _arithmetic("", "or_", "or_")
    __lshift__, __rlshift__ = _arithmetic("", "shl")
    __rshift__, __rrshift__ = _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    __eq__, __ne__ = map(_comparison, ["==", "!="])

    def __neg__(self) -> Operand:
        return self.holding(self.builder.fneg(self.value)) if is_float(self.dtype) else 0 - self

    def __invert__(self) -> Operand:
        return self.holding(self.builder.xor(self.value, self.constant(-1).value))

    def __index__(self) -> int:
        if self.literal is None:
            raise RequireLiteralValue("The number of lanes must be a constant.")
        return self.literal

    def __getitem__(self, lane: int) -> Operand:
        picked = self.builder.extract_element(self.value, cgutils.int32_t(lane))
        return Operand(self.builder, picked, self.dtype)

    @property
    def type(self) -> types.Type:
        return Vector(self.dtype, self.count) if self.count else self.dtype

    def holding(self, value: ir.Value, dtype: types.Type = None) -> Operand:
        """Another operand with as many lanes."""
        return Operand(self.builder, value, dtype or self.dtype, self.count)

    def constant(self, number: float, dtype: types.Type = None) -> Operand:
        """`number` in each of as many lanes."""
        dtype = dtype or self.dtype
        lane = llvm_type(dtype)(dtype.cast_python_value(number))
        value = llvm_type(dtype, self.count)([lane] * self.count) if self.count else lane
        return self.holding(value, dtype)

    def spread(self, count: int) -> Operand:
        if count == self.count:
            return self
        if self.count:
            raise TypingError(f"{self.type} cannot meet {count} lanes.")
        single = llvm_type(self.dtype, 1)(ir.Undefined)
        single = self.builder.insert_element(single, self.value, cgutils.int32_t(0))
        first = llvm_type(types.int32, count)(None)
        value = self.builder.shuffle_vector(single, single, first)
        return Operand(self.builder, value, self.dtype, count)

    def astype(self, dtype: types.Type) -> Operand:
        if dtype == self.dtype:
            return self
        if dtype == types.boolean:
            return self != 0
        wider, signed = width(dtype) > width(self.dtype), is_signed(self.dtype)
        if is_float(self.dtype) and is_float(dtype):
            name = "fpext" if wider else "fptrunc"
        elif is_float(self.dtype):
            name = "fptosi" if is_signed(dtype) else "fptoui"
        elif is_float(dtype):
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        convert = getattr(self.builder, name)
        return self.holding(convert(self.value, llvm_type(dtype, self.count)), dtype)

    def floating(self) -> Operand:
        return self if is_float(self.dtype) else self.astype(types.float64)

    def view(self, dtype: types.Type) -> Operand:
        """The same bits, read as another dtype."""
        return self.holding(self.builder.bitcast(self.value, llvm_type(dtype, self.count)), dtype)

    @property
    def suffix(self) -> str:
        """This type, as the names of LLVM's intrinsics spell it."""
        lanes = f"v{self.count}" if self.count else ""
        return f"{lanes}{'f' if is_float(self.dtype) else 'i'}{width(self.dtype)}"


def alike(*values: Any, count: int = 0) -> list[Operand]:
    """Bring operands and Python numbers to one type: a vector's, or else the widest scalar's."""
    operands = [value for value in values if isinstance(value, Operand)]
    model = max(operands, key=lambda x: (x.count, is_float(x.dtype), width(x.dtype)))
    if any(x.count and x.dtype != model.dtype for x in operands):
        raise TypingError(f"Cast {' and '.join(str(x.type) for x in operands)} to one dtype.")
    count = count or model.count
    operands = [x if isinstance(x, Operand) else model.constant(x) for x in values]
    return [x.astype(model.dtype).spread(count) for x in operands]


def assemble(scalars: list[Operand]) -> Operand:
    """The vector whose lanes are these scalars."""
    builder, dtype = scalars[0].builder, scalars[0].dtype
    value = llvm_type(dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        value = builder.insert_element(value, scalar.value, cgutils.int32_t(lane))
    return Operand(builder, value, dtype, len(scalars))


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def intrinsic(name: str, *values: Any) -> Operand:
    """Call an LLVM intrinsic whose arguments and result have one floating type."""
    operands = [x.floating() for x in alike(*values)]
    x, arguments = operands[0], [operand.value for operand in operands]
    return x.holding(call(x.builder, f"llvm.{name}.{x.suffix}", x.value.type, *arguments))


def branch(condition: Operand, usual: Callable, otherwise: Callable) -> Any:
    """Run only one of two functions, and give its operand if they return one."""
    builder, outcomes = condition.builder, []
    with builder.if_else(condition.value, likely=True) as blocks:
        for block, emit in zip(blocks, (usual, otherwise), strict=True):
            with block:
                outcomes.append((emit(), builder.block))
    first = outcomes[0][0]
    if first is None:
        return None
    joined = builder.phi(first.value.type)
    for operand, block in outcomes:
        joined.add_incoming(operand.value, block)
    return first.holding(joined)


def _argument(builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> Any:
    if isinstance(kind, types.NumberClass):
        return kind.instance_type
    if isinstance(kind, types.StringLiteral):
        return kind.literal_value
    if isinstance(kind, Vector):
        return Operand(builder, value, kind.dtype, kind.count)
    return Operand(builder, value, types.unliteral(kind), 0, getattr(kind, "literal_value", None))


def inline(function: Function, *patterns: tuple[Any, ...]) -> Function:
    """Let kernels call `function`, which takes operands, dtypes and strings and emits its code.

    If there are `patterns`, it applies only to arguments of those classes of Numba type.
    """

    def emit(builder: ir.IRBuilder, kinds: tuple, values: tuple) -> Any:
        return function(*map(functools.partial(_argument, builder), kinds, values))

    @functools.cache
    def signature(kinds: tuple) -> Any:
        """Find the type of the result by emitting the code once into a scratch function."""
        if patterns and not any(all(map(isinstance, kinds, pattern)) for pattern in patterns):
            return None
        held = map(default_manager.lookup, kinds)
        inputs = ir.FunctionType(ir.VoidType(), [model.get_value_type() for model in held])
        scratch = ir.Function(ir.Module(), inputs, "scratch")
        result = emit(ir.IRBuilder(scratch.append_basic_block()), kinds, scratch.args)
        return (types.none if result is None else result.type)(*kinds)

    class Template(AbstractTemplate):
        key, prefer_literal = function, True

        def generic(self, kinds: tuple, keywords: dict) -> Any:
            return None if keywords else signature(tuple(kinds))

    def lower(context: Any, builder: ir.IRBuilder, typed: Any, values: tuple) -> ir.Value:
        result = emit(builder, typed.args, values)
        return context.get_dummy_value() if result is None else result.value

    infer_global(function, types.Function(Template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)
    return function


_SCALARS = (types.Number, types.Boolean)
_PAIRS = [(Vector, Vector), *((Vector, s) for s in _SCALARS), *((s, Vector) for s in _SCALARS)]
for _name in ("add", "sub", "mul", "truediv", "and", "or"):
    inline(getattr(operator, f"__{_name}__"), *_PAIRS)
    inline(getattr(operator, f"__i{_name}__"), *_PAIRS)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    inline(getattr(operator, _name), *_PAIRS)
inline(operator.neg, (Vector,))
inline(operator.invert, (Vector,))
