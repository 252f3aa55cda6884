"""The memory behind arrays and tensors, which several of them may share.

It is written and read as raw bytes, with no second copy. NumPy and torch are only ever taken from
`sys.modules`, or imported because a checkpoint holds their data.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib
import io
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

_PIECE_BYTES = 16 << 20  # how much of a GPU's block is in main memory at a time


class Layout(NamedTuple):
    """What it takes to make a block again."""

    library: str
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()
    is_cuda: bool = False
    is_writeable: bool = True

    def fits(self, other: Layout) -> bool:
        """The device is left out, since a task may lose its GPU between two launches."""
        return self._replace(is_cuda=False) == other._replace(is_cuda=False)


class Block:
    """One allocation: the array that all its views go back to, or a tensor's storage, flat."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self._is_tensor = hasattr(owner, "data_ptr")
        self.is_on_gpu = self._is_tensor and owner.is_cuda

    @classmethod
    def make(cls, layout: Layout) -> Block:
        library = importlib.import_module(layout.library)
        if layout.library == "numpy":
            array = library.ndarray(layout.shape, layout.dtype, strides=layout.strides)
            array.flags.writeable = layout.is_writeable
            return cls(array)
        device = "cuda" if layout.is_cuda and library.cuda.is_available() else "cpu"
        return cls(library.empty(layout.shape, dtype=getattr(library, layout.dtype), device=device))

    def part(self, offset: int, layout: Layout) -> Block:
        """Make a block within this one's memory, as `from_numpy` and `Tensor.numpy` do."""
        library, rest = importlib.import_module(layout.library), self._bytes()[offset:]
        if layout.library == "numpy":
            return Block(library.ndarray(layout.shape, layout.dtype, rest, strides=layout.strides))
        dtype = getattr(library, layout.dtype)
        return Block(library.frombuffer(rest, dtype=dtype, count=layout.shape[0]))

    @property
    def start(self) -> int:
        """Its address, or 0 if it is not in the computer's main memory."""
        if self._is_tensor:
            return 0 if self.is_on_gpu else int(self.owner.data_ptr())
        return _address(self.owner)

    @property
    def identity(self) -> object:
        """The same for two blocks of the same memory, as long as both are alive."""
        owner = self.owner
        return (owner.device, owner.data_ptr(), owner.dtype) if self._is_tensor else id(owner)

    @property
    def layout(self) -> Layout:
        owner = self.owner
        if self._is_tensor:
            dtype = str(owner.dtype).rpartition(".")[2]
            return Layout("torch", dtype, tuple(owner.shape), is_cuda=owner.is_cuda)
        return Layout(
            "numpy", owner.dtype, owner.shape, owner.strides, False, owner.flags.writeable
        )

    @property
    def size(self) -> int:
        owner = self.owner
        return int(owner.numel() * owner.element_size() if self._is_tensor else owner.nbytes)

    def pieces(self) -> Iterator[memoryview]:
        """Yield its bytes. Each piece holds only until the next one is asked for."""
        if not self.is_on_gpu:
            yield self._bytes()
            return
        for on_gpu, staged in self._stages():
            yield Block(staged.copy_(on_gpu))._bytes()

    def digest(self) -> str:
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        return digest.hexdigest()

    def read_from(self, file: io.BufferedReader) -> None:
        if not self.is_on_gpu:
            file.readinto(self._bytes())
            return
        for on_gpu, staged in self._stages():
            file.readinto(Block(staged)._bytes())
            on_gpu.copy_(staged)

    def _stages(self) -> Iterator[tuple[Any, Any]]:
        """Yield the parts of a GPU's block, each with a tensor of its size in main memory."""
        parts = self.owner.view(-1).split(_PIECE_BYTES // self.owner.element_size())
        stage = self.owner.new_empty(parts[0].shape, device="cpu")
        return ((part, stage[: len(part)]) for part in parts)

    def _bytes(self) -> memoryview:
        """Its very memory, or a copy if it is on a device other than a CUDA one or the CPU."""
        if not self._is_tensor:
            return _raw(self.owner, _address(self.owner), self.size)
        on_cpu = self.owner.cpu()
        return _raw(on_cpu, on_cpu.data_ptr(), self.size)


def find_hosts(blocks: list[Block], first_new: int) -> dict[int, tuple[int, int]]:
    """Map the number of each new block that lies within another to that one's, and its offset."""
    spans = sorted((each.start, -each.size, number) for number, each in enumerate(blocks))
    hosts, host, host_start, host_end = {}, 0, 0, 0
    for start, negative_size, number in spans:
        end = start - negative_size
        if start and end > host_end:
            host, host_start, host_end = number, start, end
        elif start and negative_size and number >= first_new:
            hosts[number] = host, start - host_start
    return hosts


def _raw(owner: Any, address: int, size: int) -> memoryview:
    if not size:
        return memoryview(bytearray())
    characters = (ctypes.c_char * size).from_address(address)
    characters.owner = owner  # type: ignore[attr-defined]  # which must outlive the view
    return memoryview(characters).cast("B")


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def block_of_array(array: Any) -> Block | None:
    """Find the block of a plain array of numbers. Any other array has none."""
    ndarray, owner = sys.modules["numpy"].ndarray, array
    while isinstance(owner.base, ndarray):
        owner = owner.base
    is_plain = type(array) is type(owner) is ndarray and not owner.dtype.hasobject
    return Block(owner) if is_plain and array.size and _has_no_gaps(owner) else None


def _has_no_gaps(array: Any) -> bool:
    expected = array.itemsize
    for stride, length in sorted(zip(array.strides, array.shape)):
        if length > 1 and stride != expected:
            return False
        expected *= length
    return True


def place_of_view(view: Any, owner: Any) -> tuple[Any, ...]:
    """Say where in its owner's memory an array lies, and how."""
    offset = _address(view) - _address(owner)
    return offset, view.shape, view.strides, view.dtype, view.flags.writeable


def view_at(block: Block, place: tuple[Any, ...], candidate: Any) -> Any:
    """Return an array at that place in the block: `candidate` if it is one, or else a new one."""
    ndarray, owner = sys.modules["numpy"].ndarray, block.owner
    if type(candidate) is ndarray and place_of_view(candidate, owner) == place:
        return candidate
    offset, shape, strides, dtype, is_writeable = place
    view = ndarray(shape, dtype, owner.ravel("K"), offset, strides)
    view.flags.writeable = is_writeable and owner.flags.writeable
    return view


def block_of_tensor(tensor: Any) -> Block | None:
    """Find the block of a dense tensor. A sparse or quantized one, or their like, has none."""
    torch = sys.modules["torch"]
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return None
    is_odd = tensor.is_quantized or tensor.is_meta or getattr(tensor, "is_nested", False)
    if is_odd or tensor.is_conj() or tensor.is_neg():
        return None
    if hasattr(tensor, "untyped_storage"):
        length = tensor.untyped_storage().nbytes() // tensor.element_size()
    else:
        length = tensor.storage().size()  # before torch 2
    return Block(tensor.detach().as_strided((length,), (1,), 0))
