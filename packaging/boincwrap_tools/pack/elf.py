"""What a Linux binary needs, and a way to strip one without binutils."""

from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from boincwrap.job import version_tuple

_EXECUTABLE = 1  # PF_X


@dataclass(frozen=True)
class Needs:
    libraries: tuple[str, ...] = ()
    glibc: tuple[int, int] = (0, 0)
    executable_stack: bool = False


def is_elf(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def needs(path: Path) -> Needs:
    libraries: list[str] = []
    versions: list[str] = []
    with open(path, "rb") as file:
        try:
            binary = ELFFile(file)
            for section in binary.iter_sections():
                if isinstance(section, DynamicSection):
                    libraries += [tag.needed for tag in section.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]
                elif isinstance(section, GNUVerNeedSection):
                    versions += [
                        each.name for _, names in section.iter_versions() for each in names
                    ]
            stacks = [segment["p_flags"] for segment in binary.iter_segments("PT_GNU_STACK")]
        except ELFError:
            return Needs()
    glibc = [version_tuple(name[6:]) for name in versions if name.startswith("GLIBC_2")]
    return Needs(tuple(libraries), max(glibc, default=(0, 0)), any(f & _EXECUTABLE for f in stacks))


def stripped(path: Path) -> bytes:
    """The loader reads only segments, so everything after the last one can go."""
    with open(path, "rb") as file:
        end = max(each["p_offset"] + each["p_filesz"] for each in ELFFile(file).iter_segments())
        file.seek(0)
        data = bytearray(file.read(end))
    data[0x28:0x30] = bytes(8)  # e_shoff of a 64-bit header
    data[0x3C:0x40] = bytes(4)  # e_shnum and e_shstrndx
    return bytes(data)
