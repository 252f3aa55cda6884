"""What a Linux binary needs, and a way to strip one without binutils.

pyelftools is imported at first use. It is slow to load, and `run` seldom reads a binary.
"""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boincwrap.formats.job import version_tuple

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import Section

_EXECUTABLE = 1  # PF_X
_LOADED = 2  # SHF_ALLOC
# The layout of a 64-bit file.
_E_SHOFF = 0x28  # where the file's header holds the offset of the section table
_SH_OFFSET = 0x18  # where a section's header holds the offset of its data
_HEADER_BYTES = 64  # of each section, in the table
_TABLE_ALIGNMENT = 8
_CPUS = ("EM_X86_64", "EM_AARCH64")  # a GPU's code needs its symbols
_FOR_DEBUGGERS = re.compile(r"\.(z?debug_|symtab$|strtab$|rela\.(?!dyn|plt))")
_WORTHWHILE_BYTES = 1 << 14

MAGIC = b"\x7fELF"


@dataclass(frozen=True)
class Needs:
    """What a binary asks of the host that loads it."""

    libraries: tuple[str, ...] = ()
    glibc: tuple[int, int] = (0, 0)
    executable_stack: bool = False
    runpath: tuple[str, ...] = ()  # the folders that it searches, in place of the program's
    constants: tuple[tuple[int, int], ...] = ()  # the spans of the file that may name more


def is_elf(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def needs(path: Path) -> Needs:
    """Read what the binary needs. One that cannot be parsed needs nothing."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile
    from elftools.elf.gnuversions import GNUVerNeedSection

    libraries: list[str] = []
    versions: list[str] = []
    runpath: list[str] = []
    constants: list[tuple[int, int]] = []
    with open(path, "rb") as file:
        try:
            binary = ELFFile(file)
            for number, section in enumerate(_sections(binary)):
                if section["sh_type"] in ("SHT_DYNAMIC", "SHT_GNU_verneed"):
                    section = binary.get_section(number)
                if isinstance(section, DynamicSection):
                    libraries += [tag.needed for tag in section.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]
                    for tag in section.iter_tags("DT_RUNPATH"):
                        runpath += tag.runpath.split(":")  # type: ignore[attr-defined]
                elif isinstance(section, GNUVerNeedSection):
                    versions += [
                        each.name for _, names in section.iter_versions() for each in names
                    ]
                elif section.name.startswith((".rodata", ".data")):
                    start = section["sh_offset"]
                    constants.append((start, start + section["sh_size"]))
            stacks = [each.p_flags for each in _segments(binary) if each.p_type == "PT_GNU_STACK"]
        except ELFError:
            return Needs()
    glibc = [
        version_tuple(name.removeprefix("GLIBC_"))
        for name in versions
        if name.startswith("GLIBC_2")
    ]
    executable_stack = any(flags & _EXECUTABLE for flags in stacks)
    newest = max(glibc, default=(0, 0))
    return Needs(tuple(libraries), newest, executable_stack, tuple(runpath), tuple(constants))


def _sections(binary: ELFFile) -> list[Section]:
    """The sections, by their headers alone. `iter_sections` also parses their large hash tables."""
    from elftools.elf.sections import Section, StringTableSection

    offsets = (binary["e_shoff"] + n * binary["e_shentsize"] for n in range(binary.num_sections()))
    headers = [_parse(binary.structs.Elf_Shdr, binary, each) for each in offsets]
    names = binary.get_section(binary.get_shstrndx()) if headers else None
    if not isinstance(names, StringTableSection):
        return []
    return [Section(header, names.get_string(header.sh_name), binary) for header in headers]


def _segments(binary: ELFFile) -> list[Any]:
    """The segments' headers. `iter_segments` also goes through the sections."""
    offsets = (binary["e_phoff"] + n * binary["e_phentsize"] for n in range(binary.num_segments()))
    return [_parse(binary.structs.Elf_Phdr, binary, each) for each in offsets]


def _parse(layout: Any, binary: ELFFile, offset: int) -> Any:
    from elftools.common.utils import struct_parse

    return struct_parse(layout, binary.stream, offset)


def without_symbols(path: Path) -> bytearray | None:
    """A program or library without what only a debugger reads, or None if it has little of that.

    Nothing that is loaded moves, and the section table stays, so one can still link against it.
    """
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with open(path, "rb") as file:
        try:
            binary = ELFFile(file)
            sections = _sections(binary)
            segment_ends = [each.p_offset + each.p_filesz for each in _segments(binary)]
        except ELFError:
            return None
    loaded_end = max(segment_ends, default=0)
    saving = sum(each["sh_size"] for each in sections if _is_for_debuggers(each))
    if binary["e_machine"] not in _CPUS or not loaded_end or saving < _WORTHWHILE_BYTES:
        return None
    if binary.elfclass != 64 or _is_for_debuggers(sections[binary.get_shstrndx()]):
        return None  # another layout, or the sections' own names are among the symbols'
    data = bytearray(path.stat().st_size)
    with open(path, "rb") as file:
        file.readinto(data)
    table_end = binary["e_shoff"] + len(sections) * _HEADER_BYTES
    section_ends = [each["sh_offset"] + each["sh_size"] for each in sections if _has_data(each)]
    if len(data) > max(loaded_end, table_end, *section_ends):
        return None  # it carries a payload of its own
    return _compact(data, sections, data[binary["e_shoff"] : table_end], loaded_end)


def _is_for_debuggers(section: Section) -> bool:
    return bool(_FOR_DEBUGGERS.match(section.name)) and not section["sh_flags"] & _LOADED


def _has_data(section: Section) -> bool:
    return bool(section["sh_type"] != "SHT_NOBITS")


def _compact(
    data: bytearray, sections: list[Section], table: bytearray, loaded_end: int
) -> bytearray:
    """Join the loaded part of a file, the other sections that stay, and their updated table."""
    tail = bytearray()
    for number, section in enumerate(sections):
        start, end = section["sh_offset"], section["sh_offset"] + section["sh_size"]
        header = number * _HEADER_BYTES
        if _is_for_debuggers(section):
            data[start:end] = bytes(end - start)  # it may lie before a segment that patchelf added
            table[header : header + _HEADER_BYTES] = bytes(_HEADER_BYTES)
        elif start >= loaded_end and _has_data(section):
            struct.pack_into("<Q", table, header + _SH_OFFSET, loaded_end + len(tail))
            tail += data[start:end]
    tail += bytes(-(loaded_end + len(tail)) % _TABLE_ALIGNMENT)
    struct.pack_into("<Q", data, _E_SHOFF, loaded_end + len(tail))
    data[loaded_end:] = tail + table
    return data
