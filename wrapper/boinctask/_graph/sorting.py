"""Decides how an object is treated: restored in place, left to the set-up, or stored by value."""

from __future__ import annotations

import enum
import functools
import io
import os
import re
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, Union

from .. import _gpu
from . import attributes, kinds, memory
from .kinds import Kind


class Rules(NamedTuple):
    """What differs between state that a script has named, and all the variables of a script."""

    # With it, functions and classes of the app's own modules hold state too, every object is taken
    # by its attributes, and none is left out.
    is_apps_module: Callable[[str], bool] | None = None
    # Large blocks that the loop has not changed are left for the set-up to make again.
    omits_unchanged: bool = False
    # For objects that have a better way to be pickled than their own: returns it, or None.
    reduce: Callable[[Any], Any] = lambda value: None

    @property
    def is_whole_script(self) -> bool:
        return self.is_apps_module is not None


class Other(enum.Enum):
    """The treatments of what has no `Kind`."""

    FIXTURE = enum.auto()  # it holds no state that matters, and the set-up makes it again
    VALUE = enum.auto()  # pickled, if it can be
    PLAIN_ARRAY = enum.auto()  # a block, or a view of one
    LIVE = enum.auto()  # its state is in another thread or process


Treatment = Union[Kind, Other]

# Each is matched against the start of "module.Class", for a class and its bases.
_FIXTURES = re.compile(
    r"""
      builtins\.(module|code|ellipsis|NotImplementedType|property|mappingproxy)$
    | (logging|_?weakref|_weakrefset|_thread|typing|ctypes|joblib|filelock|_?contextvars)\.
    | threading\.(Condition|Event|Semaphore|_RLock)$
    | (_csv\.[Ww]riter|os\._Environ|random\.SystemRandom|argparse\.ArgumentParser)$
    | tempfile\.(TemporaryDirectory|_TemporaryFileCloser)$
    | (multiprocessing\.pool\.Pool|concurrent\.futures\._base\.Executor)$
    | multiprocessing\.(context\.BaseContext|synchronize\.)
    | (tqdm|rich|loguru|wandb|mlflow|tensorboardX?|torch\.utils\.tensorboard)\.
    | torch\.(_dynamo\.eval_frame\._TorchDynamoContext|_ops\.|_C\._distributed)
    | torch\.(cuda\.streams\.)?(Stream|Event)$
    """,
    re.VERBOSE,
)
# These lead to all of a program. A script that wants something of theirs restored must name it.
_BOUNDARIES = re.compile(
    r"""
      (lightning\.pytorch|pytorch_lightning|transformers)(\.trainer)+\.Trainer$
    | lightning(_|\.)fabric\.fabric\.Fabric$
    | torch\.utils\.data\.dataloader\.DataLoader$
    """,
    re.VERBOSE,
)
_LIVE = re.compile(
    r"""
      (threading\.Thread|subprocess\.Popen|concurrent\.futures\._base\.Future)$
    | multiprocessing\.(process|connection|queues|managers|pool)\.
    """,
    re.VERBOSE,
)
# Their `state_dict` leaves out gradients, modes and plain attributes.
_TAKEN_APART = re.compile(r"torch\.(nn\.modules\.module\.Module|optim\.optimizer\.Optimizer)$")
_OF_LIBRARY_CLASSES = {
    "torch.Tensor": kinds.TENSOR,
    "torch._C.Generator": kinds.TORCH_GENERATOR,
    "torch.jit._script.ScriptModule": kinds.SCRIPT_MODULE,
    "numpy.random.mtrand.RandomState": kinds.RANDOM_STATE,
    "numpy.random._generator.Generator": kinds.NUMPY_GENERATOR,
    "numpy.random.bit_generator.BitGenerator": kinds.NUMPY_GENERATOR,
    "numpy.ndarray": kinds.ARRAY,
    "enum.Enum": Other.VALUE,
    "matplotlib.artist.Artist": Other.VALUE,  # a figure's parts know each other by their ids
    "matplotlib.transforms.TransformNode": Other.VALUE,
}
_GLOBAL_GENERATORS = (
    ("random", "_inst"),
    ("numpy.random.mtrand", "_rand"),
    ("torch", "default_generator"),
)
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def treatment(value: Any, rules: Rules) -> Treatment:
    if isinstance(value, (type, types.FunctionType)):
        return _of_definition(value, rules)
    found = _of_class(type(value), rules.is_whole_script)  # type: ignore[arg-type]
    if global_generator(value):
        return Other.FIXTURE
    if found is kinds.ARRAY:
        if memory.block_of_array(value):
            return Other.PLAIN_ARRAY
        return found if value.flags.writeable else Other.FIXTURE  # as a data set's memmap is
    if found is kinds.TORCH_GENERATOR and value.device.type == "cuda":
        is_global = _gpu.is_in_use() and value is _gpu.global_generator()
        return kinds.GLOBAL_GPU_GENERATOR if is_global else kinds.GPU_GENERATOR
    if found is kinds.DICT and "__builtins__" in dict.keys(value):  # a module's namespace
        return Other.FIXTURE
    if found is kinds.FILE_BEING_READ:
        return _of_file(value, rules)
    if found is kinds.OBJECT and not rules.is_whole_script and _saves_itself(value):
        return kinds.SELF_SAVING
    return found


@functools.cache
def _of_class(cls: Any, is_whole_script: bool) -> Treatment:
    if "tqdm.std.tqdm" in _lineage(cls):
        return kinds.PROGRESS_BAR
    if _is_a(cls, _FIXTURES) or cls is object or (not is_whole_script and _is_a(cls, _BOUNDARIES)):
        return Other.FIXTURE
    if _is_a(cls, _LIVE):
        return Other.LIVE
    for name in _lineage(cls):
        if name in _OF_LIBRARY_CLASSES:
            return _OF_LIBRARY_CLASSES[name]  # type: ignore[return-value]
    if is_taken_apart(cls):
        return kinds.OBJECT
    if cls.__module__ == "boinctask._state":
        return kinds.SELF_SAVING
    if not is_whole_script and hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict"):
        return kinds.SELF_SAVING
    if issubclass(cls, _FILES):
        return kinds.FILE_BEING_READ
    for bases, kind in kinds.OF_BUILT_IN_CLASSES:
        if issubclass(cls, bases):
            return kind
    is_remade = _overrides(cls, "__reduce__") or _overrides(cls, "__reduce_ex__")
    return kinds.OBJECT if attributes.are_all_there_is(cls) and not is_remade else Other.VALUE


def _of_definition(value: Any, rules: Rules) -> Treatment:
    is_own = rules.is_apps_module and rules.is_apps_module(value.__module__)
    if not is_own or isinstance(value, enum.EnumMeta):
        return Other.FIXTURE
    return kinds.CLASS if isinstance(value, type) else kinds.FUNCTION


def _of_file(file: Any, rules: Rules) -> Treatment:
    if file.closed:
        return Other.FIXTURE
    innermost = getattr(file, "buffer", file)
    if not isinstance(getattr(innermost, "raw", innermost), io.FileIO):  # such as gzip's
        return Other.VALUE
    if rules.is_whole_script and file.writable() and _is_temporary(file):
        return Other.VALUE
    # A file that is written to goes back to the checkpoint with the working folder.
    is_read = file.readable() and not file.writable() and file.seekable() and file is not sys.stdin
    return kinds.FILE_BEING_READ if is_read else Other.FIXTURE


def _is_temporary(file: Any) -> bool:
    tempfile = sys.modules.get("tempfile")
    folder = tempfile and tempfile.tempdir
    is_unlinked = not os.fstat(file.fileno()).st_nlink
    return is_unlinked or bool(folder and str(file.name).startswith(folder + os.sep))


def global_generator(value: Any) -> tuple[str, str] | None:
    """Say where a library keeps this generator, if it is a global one. Those are saved apart."""
    if type(value).__name__ in ("Random", "RandomState", "Generator"):
        for module, name in _GLOBAL_GENERATORS:
            if value is getattr(sys.modules.get(module), name, None):
                return module, name
    return None


def _saves_itself(value: Any) -> bool:
    """Tell whether the two methods come from elsewhere than its class, as a wrapper's do."""
    if is_taken_apart(type(value)):  # type: ignore[arg-type]
        return False
    try:
        return callable(value.state_dict) and callable(value.load_state_dict)
    except Exception:  # a `__getattr__` may raise anything
        return False


def is_array(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def is_boundary(value: Any) -> bool:
    return _is_a(type(value), _BOUNDARIES)


@functools.cache
def is_taken_apart(cls: Any) -> bool:
    """Tell whether it is a torch module or optimizer."""
    return _is_a(cls, _TAKEN_APART)


@functools.cache
def pickles_itself(cls: Any) -> bool:
    """Tell whether a class has its own idea of its state, other than to start over."""
    names = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__getnewargs__")
    return any(_overrides(cls, name) for name in names) and not forgets_when_pickled(cls)


@functools.cache
def forgets_when_pickled(cls: Any) -> bool:
    """Gymnasium's `EzPickle` keeps only the arguments that an environment was made with."""
    return any(name.endswith(".EzPickle") for name in _lineage(cls))


def _overrides(cls: Any, method: str) -> bool:
    bases = (base for base in cls.__mro__ if base not in (object, types.SimpleNamespace))
    return any(method in vars(base) for base in bases)


def _is_a(cls: Any, pattern: re.Pattern[str]) -> bool:
    return any(pattern.match(name) for name in _lineage(cls) if name != "typing.Generic")


def _lineage(cls: Any) -> list[str]:
    bases = (base for base in cls.__mro__ if base.__name__ != "Protocol")
    return [f"{base.__module__}.{base.__qualname__}" for base in bases]
