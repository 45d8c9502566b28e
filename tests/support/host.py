"""A stand-in for TensorRT that drives an IPluginV3 through its virtual tables."""

import ctypes as c
import dataclasses
from functools import cache

import numpy as np

from trtsurgeon.runtime.machine import library_path

TYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "bool": 4, "int64": 8}
LINEAR, CHW2, HWC8, CHW4, CHW16, CHW32, HWC, HWC16 = 0, 1, 2, 3, 4, 5, 8, 11
FLOAT_FIELD, INT_FIELD = 1, 5
BUILD, RUNTIME = 0, 1
_ARITHMETIC = {
    0: lambda a, b: a + b,
    1: lambda a, b: a * b,
    2: max,
    3: min,
    4: lambda a, b: a - b,
    7: lambda a, b: a // b,
    8: lambda a, b: -(-a // b),
}


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Field = struct(name=c.c_char_p, data=c.c_void_p, type=c.c_int32, length=c.c_int32)
Fields = struct(count=c.c_int32, fields=c.POINTER(Field))
Dims = struct(rank=c.c_int32, lengths=c.c_int64 * 8)
Desc = struct(dims=Dims, type=c.c_int32, format=c.c_int32, scale=c.c_float)
DynamicDesc = struct(desc=Desc, min=Dims, max=Dims, opt=Dims)
Expressions = struct(rank=c.c_int32, lengths=c.c_void_p * 8)


def virtual(this, slot, result, *args):
    table = c.cast(this, c.POINTER(c.POINTER(c.c_void_p)))[0]
    return c.CFUNCTYPE(result)(table[slot])(c.c_void_p(this), *args)


def array(kind, items):
    return (kind * len(items))(*items)


@cache
def creators(symbol="getCreators", name_slot=6):
    function, count = getattr(c.CDLL(str(library_path())), symbol), c.c_int32()
    function.restype = c.POINTER(c.c_void_p)
    found = function(c.byref(count))[: count.value]
    return {virtual(creator, name_slot, c.c_char_p).decode(): creator for creator in found}


def pack_fields(attributes):
    arrays = {name: np.atleast_1d(value) for name, value in attributes.items()}
    arrays = {
        n: a.astype(np.float32 if a.dtype.kind == "f" else np.int32) for n, a in arrays.items()
    }
    entries = [
        Field(
            name.encode(), a.ctypes.data, FLOAT_FIELD if a.dtype.kind == "f" else INT_FIELD, a.size
        )
        for name, a in arrays.items()
    ]
    fields = Fields(len(entries), array(Field, entries))
    fields.keep = arrays
    return fields


def unpack_fields(address):
    fields = Fields.from_address(address)
    return {
        f.name.decode(): np.frombuffer(
            c.string_at(f.data, 4 * f.length), "f4" if f.type == FLOAT_FIELD else "i4"
        )
        for f in fields.fields[: fields.count]
    }


def attributes_of(op):
    floats = {field.name for field in dataclasses.fields(op) if "float" in field.type}
    return {
        n: np.array(v, np.float32 if n in floats else np.int32)
        for n, v in dataclasses.asdict(op).items()
    }


class Refused(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple
    format: int = LINEAR

    def desc(self):
        dims = Dims(len(self.shape), (c.c_int64 * 8)(*self.shape))
        return Desc(dims, TYPES[self.dtype], self.format, 1.0)

    def dynamic(self):
        desc = self.desc()
        return DynamicDesc(desc, desc.dims, desc.dims, desc.dims)


class Arithmetic:
    """An IExprBuilder on numbers. A data-dependent length becomes its upper bound."""

    def __init__(self, known=True):
        """Unless they are `known`, the inputs' lengths say that they are not constants."""
        self.numbers, self._keep, self._known = {}, [], known
        self.typical = []  # the lengths that size tensors are to be tuned for
        pointer = c.c_void_p

        self.handle = self._object(
            c.CFUNCTYPE(pointer, pointer, c.c_int64)(lambda _, number: self.constant(number)),
            c.CFUNCTYPE(pointer, pointer, c.c_int32, pointer, pointer)(
                lambda _, op, a, b: self.constant(_ARITHMETIC[op](self.numbers[a], self.numbers[b]))
            ),
            c.CFUNCTYPE(pointer, pointer, c.c_int32, pointer, pointer)(self._size_tensor),
        )

    def _size_tensor(self, _, output, typical, most):
        self.typical.append(self.numbers[typical])
        return most

    def given(self, number):
        return self.constant(number, self._known)

    def _object(self, *methods):
        table = array(c.c_void_p, [None, None, *(c.cast(method, c.c_void_p) for method in methods)])
        implementation = c.c_void_p(c.addressof(table))
        handle = array(c.c_void_p, [None, c.addressof(implementation)])
        self._keep.append((methods, table, implementation, handle))
        return c.addressof(handle)

    def constant(self, number, known=True):
        handle = self._object(
            c.CFUNCTYPE(c.c_bool)(lambda: known), c.CFUNCTYPE(c.c_int64)(lambda: number)
        )
        self.numbers[handle] = number
        return handle


class Plugin:
    def __init__(self, name, pointer):
        if not pointer:
            raise Refused(name)
        self.name, self._pointer = name, pointer
        self._build, self._runtime = (virtual(pointer, 4, c.c_void_p, kind) for kind in (1, 2))

    @classmethod
    def create(cls, name, attributes, phase=BUILD):
        fields = pack_fields(attributes)
        return cls(name, virtual(creators()[name], 4, c.c_void_p, b"layer", c.byref(fields), phase))

    def __del__(self):
        if hasattr(self, "_pointer"):
            virtual(self._pointer, 3, None)

    def stored_fields(self):
        return unpack_fields(virtual(self._runtime, 8, c.c_void_p))

    def in_a_context(self):
        """As an engine gets it: cloned, stored, made again and attached."""
        clone = Plugin(self.name, virtual(self._pointer, 5, c.c_void_p))
        loaded = Plugin.create(self.name, clone.stored_fields(), RUNTIME)
        return Plugin(self.name, virtual(loaded._runtime, 7, c.c_void_p, None))

    def _check(self, this, slot, *args):
        if virtual(this, slot, c.c_int32, *args) != 0:
            raise Refused(self.name)

    def outputs(self, inputs, sums=None):
        count = virtual(self._build, 8, c.c_int32)
        types, shapes, sums = (c.c_int32 * count)(), (Expressions * count)(), sums or Arithmetic()
        self._check(
            self._build,
            5,
            types,
            count,
            array(c.c_int32, [TYPES[t.dtype] for t in inputs]),
            len(inputs),
        )
        given = [
            Expressions(len(t.shape), (c.c_void_p * 8)(*map(sums.given, t.shape))) for t in inputs
        ]
        self._check(
            self._build,
            6,
            array(Expressions, given),
            len(inputs),
            None,
            0,
            shapes,
            count,
            c.c_void_p(sums.handle),
        )
        names = {number: name for name, number in TYPES.items()}
        return [
            Tensor(
                names[kind],
                tuple(sums.numbers[at] for at in shape.lengths[: shape.rank]),
                inputs[0].format if i == 0 and shape.rank == 4 else LINEAR,
            )
            for i, (kind, shape) in enumerate(zip(types, shapes, strict=True))
        ]

    def supports(self, inputs, outputs, input_count=None):
        """With `input_count`, `inputs` may be only the first few."""
        descs = array(DynamicDesc, [tensor.dynamic() for tensor in (*inputs, *outputs)])
        return all(
            virtual(self._build, 7, c.c_bool, i, descs, input_count or len(inputs), len(outputs))
            for i in range(len(descs))
        )

    def workspace(self, inputs, outputs):
        args = [
            x
            for side in (inputs, outputs)
            for x in (array(DynamicDesc, [t.dynamic() for t in side]), len(side))
        ]
        self._check(self._build, 4, *args)
        return virtual(self._build, 9, c.c_size_t, *args)

    def enqueue(self, inputs, outputs, addresses, workspace, stream):
        given, made = (
            array(Desc, [tensor.desc() for tensor in side]) for side in (inputs, outputs)
        )
        self._check(self._runtime, 5, given, len(inputs), made, len(outputs))
        pointers = (
            array(c.c_void_p, addresses[: len(inputs)]),
            array(c.c_void_p, addresses[len(inputs) :]),
        )
        self._check(self._runtime, 6, given, made, *pointers, c.c_void_p(workspace), stream)


def plugin_of(op):
    return Plugin.create(op.op_type, attributes_of(op))


def tensors_like(arrays):
    return [Tensor(a.dtype.name, a.shape) for a in arrays]


def usual_format(op):
    """The one that a plugin must take for its feature maps."""
    return HWC8 if op.op_type in ("SurgeonHalfPyramidNms", "SurgeonHalfLevelNms") else LINEAR


def usual_tensors(op, arrays):
    tensors = tensors_like(arrays)
    maps = tensors[op.feature_inputs]
    tensors[op.feature_inputs] = [Tensor(t.dtype, t.shape, usual_format(op)) for t in maps]
    return tensors
