"""The kinds of object that can be restored in place, and how each is read and filled."""

from __future__ import annotations

import array
import collections
import importlib
import io
import random
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .. import _gpu
from . import sets, tensors

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
Parts = Iterable[tuple[str, Any]]


class Kind(NamedTuple):
    """How to handle what an object holds besides its attributes."""

    name: str
    read: Callable[[Any], Any] = lambda value: None
    fill: Callable[[Any, Any], object] = lambda value, contents: None
    parts: Callable[[Any], Parts] = lambda value: ()  # what the survey should go on to
    blank: Callable[[Any], Any] | None = None  # makes an empty one of a given class
    has_attributes: bool = False


def labelled(items: Iterable[Any]) -> Parts:
    return ((f"[{n}]", item) for n, item in enumerate(items) if type(item) not in PLAIN)


def named(values: dict[str, Any]) -> Parts:
    return ((f".{name}", each) for name, each in values.items())


def _new(cls: Any) -> Any:
    """Make an object without running any code of its class."""
    makers = (vars(base).get("__new__") for base in cls.__mro__)
    return next(each for each in makers if isinstance(each, types.BuiltinFunctionType))(cls)


def _entries(base: Any, mapping: Any) -> Parts:
    for number, (key, item) in enumerate(base.items(mapping)):
        if type(key) not in PLAIN:  # its repr may hold an address, which differs in each launch
            yield f"[key {number}]", key
            yield f"[value {number}]", item
        elif type(item) not in PLAIN:
            yield f"[{key!r}]", item
    if isinstance(mapping, collections.defaultdict):
        yield ".default_factory", mapping.default_factory


def _mapping(base: Any) -> Kind:
    def read(mapping: Any) -> tuple[list[Any], list[Any], Any]:
        factory = mapping.default_factory if isinstance(mapping, collections.defaultdict) else None
        return list(base.keys(mapping)), list(base.values(mapping)), factory

    def fill(mapping: Any, contents: tuple[list[Any], list[Any], Any]) -> None:
        keys, items, factory = contents
        base.clear(mapping)
        for key, item in zip(keys, items):
            base.__setitem__(mapping, key, item)
        if isinstance(mapping, collections.defaultdict):
            mapping.default_factory = factory

    return Kind(base.__name__, read, fill, lambda value: _entries(base, value), _new, True)


def _fill_array(numbers: Any, saved: Any) -> None:
    if numbers.shape != saved.shape:
        raise ValueError(f"its shape is {numbers.shape}, and the checkpoint's is {saved.shape}")
    numbers[...] = saved


def _read_buffer(stream: Any) -> tuple[Any, int]:
    return stream.getvalue(), stream.tell()


def _fill_buffer(stream: Any, contents: tuple[Any, int]) -> None:
    stream.seek(0)
    stream.truncate()
    stream.write(contents[0])
    stream.seek(contents[1])


def _read_offset(file: Any) -> int | None:
    try:
        return None if file.closed else int(file.tell())
    except OSError:
        raise TypeError("it is a text file that is being iterated over") from None


def _fill_offset(file: Any, offset: int | None) -> None:
    if offset is None:
        file.close()
    else:
        file.seek(offset)


def _bits(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def _fill_torch_generator(generator: Any, contents: tuple[str, bytes]) -> None:
    device_type, state = contents
    if generator.device.type == device_type:  # a GPU's algorithm is not the CPU's
        torch = importlib.import_module("torch")
        generator.set_state(torch.tensor(list(state), dtype=torch.uint8, device="cpu"))


def _blank_gpu_generator(cls: Any) -> Any:
    return cls("cuda" if importlib.import_module("torch").cuda.is_available() else "cpu")


def _global_gpu_generator(cls: Any) -> Any:
    torch = importlib.import_module("torch")
    return _gpu.global_generator() if torch.cuda.is_available() else cls()


def _read_cell(cell: Any) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:  # its variable is not bound yet
        return ()


def _fill_cell(cell: Any, contents: tuple[Any, ...]) -> None:
    if contents:
        cell.cell_contents = contents[0]
    else:
        del cell.cell_contents


def _function_parts(function: Any) -> Parts:
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    yield from named(dict(cells))
    yield ".__defaults__", function.__defaults__
    yield ".__kwdefaults__", function.__kwdefaults__


def _class_variables(cls: Any) -> dict[str, Any]:
    return {
        name: each
        for name, each in vars(cls).items()
        if not name.startswith(("__", "_abc_")) and not hasattr(type(each), "__get__")
    }


def _fill_class(cls: Any, saved: dict[str, Any]) -> None:
    for name, each in saved.items():
        if name not in vars(cls) or vars(cls)[name] is not each:
            setattr(cls, name, each)


def _class_parts(cls: Any) -> Parts:
    unwrapped = {
        name: each.__func__ if isinstance(each, (staticmethod, classmethod)) else each
        for name, each in vars(cls).items()
    }
    methods = {name: each for name, each in unwrapped.items() if type(each) is types.FunctionType}
    return [*named({**methods, **_class_variables(cls)}), (".__bases__", cls.__bases__)]


OBJECT = Kind("object", blank=_new, has_attributes=True)
DICT, ORDERED_DICT = _mapping(dict), _mapping(collections.OrderedDict)
LIST = Kind("list", list.copy, list.__init__, lambda each: labelled(list.copy(each)), _new, True)
SET = Kind("set", sets.read, sets.fill, labelled, _new, True)
DEQUE = Kind(
    "deque",
    lambda queue: (list(queue), queue.maxlen),
    lambda queue, contents: collections.deque.__init__(queue, *contents),
    labelled,
    _new,
    has_attributes=True,
)
BYTES = Kind(
    "bytes",
    lambda each: each[:],
    lambda each, saved: each.__setitem__(slice(None), saved),
    blank=_new,
)
BUFFER = Kind("buffer", _read_buffer, _fill_buffer, blank=lambda cls: cls())
FILE_BEING_READ = Kind("file", _read_offset, _fill_offset)
RANDOM = Kind(
    "random", random.Random.getstate, random.Random.setstate, blank=_new, has_attributes=True
)
RANDOM_STATE = Kind(
    "RandomState",
    lambda generator: generator.get_state(legacy=False),
    lambda generator, state: generator.set_state(state),
    blank=lambda cls: cls(),
)
NUMPY_GENERATOR = Kind(
    "NumPy generator",
    lambda generator: _bits(generator).__getstate__(),
    lambda generator, state: _bits(generator).__setstate__(state),
    blank=lambda cls: importlib.import_module("numpy.random").default_rng(),
)
# An array of objects, or of a subclass. Plain ones are views of a block: see `memory.py`.
ARRAY = Kind(
    "array",
    lambda each: each.copy(),
    _fill_array,
    lambda each: labelled(each.flat) if each.dtype.hasobject else (),
)
TENSOR = Kind(
    "tensor",
    tensors.read,
    tensors.fill,
    tensors.parts,
    tensors.blank,
    has_attributes=True,
)
TORCH_GENERATOR = Kind(
    "torch generator",
    lambda generator: (generator.device.type, bytes(generator.get_state().tolist())),
    _fill_torch_generator,
    blank=lambda cls: cls(),
)
GPU_GENERATOR = TORCH_GENERATOR._replace(name="GPU generator", blank=_blank_gpu_generator)
# Its state is saved apart. Filling it here as well would have torch seed cuDNN's dropout anew.
GLOBAL_GPU_GENERATOR = Kind("the GPU's global generator", blank=_global_gpu_generator)
TORCH_GENERATORS = (TORCH_GENERATOR, GPU_GENERATOR, GLOBAL_GPU_GENERATOR)
SCRIPT_MODULE = Kind(
    "TorchScript module",
    lambda module: module.training,
    lambda module, is_training: module.train(is_training),
    lambda module: named(module.state_dict(keep_vars=True)),
)
PROGRESS_BAR = Kind(
    "progress bar",
    lambda bar: bar.n,
    lambda bar, count: setattr(bar, "n", count),
    lambda bar: [(".iterable", bar.iterable)],
)
# It says itself what its state is. It is filled last, since that state may refer to anything.
SELF_SAVING = Kind(
    "self-saving",
    lambda each: each.state_dict(),
    lambda each, state: each.load_state_dict(state),
    lambda each: each._boinctask_parts() if hasattr(type(each), "_boinctask_parts") else (),
)
CELL = Kind("cell", _read_cell, _fill_cell, lambda cell: labelled(_read_cell(cell)), _new)
FUNCTION = Kind("function", parts=_function_parts, has_attributes=True)
CLASS = Kind("class", _class_variables, _fill_class, _class_parts)

BY_NAME = {each.name: each for each in list(globals().values()) if isinstance(each, Kind)}
OF_BUILT_IN_CLASSES = (
    (collections.OrderedDict, ORDERED_DICT),
    (dict, DICT),
    (list, LIST),
    (set, SET),
    (collections.deque, DEQUE),
    ((bytearray, array.array), BYTES),
    ((io.StringIO, io.BytesIO), BUFFER),
    (random.Random, RANDOM),
    (types.CellType, CELL),
)
