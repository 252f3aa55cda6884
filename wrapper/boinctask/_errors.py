"""The exceptions that tell the launcher why a script gave up."""

# torch raises a plain RuntimeError when memory runs out, or a GPU fails.
_TORCHS_WORDS = ("DefaultCPUAllocator: ", "std::bad_alloc", "CUDA error", "CUDA out of memory")


def is_the_hosts(error: Exception) -> bool:
    """Tell a lack of memory, or a GPU's fault, from an object that cannot be saved or restored."""
    if isinstance(error, RuntimeError):
        return any(words in str(error) for words in _TORCHS_WORDS)
    return isinstance(error, MemoryError)


class BadInput(Exception):
    """The work unit is wrong, so no host can run it. The task fails as `bad-input`."""

    __module__ = "boinctask"


class Postpone(Exception):
    """The task cannot go on now but may later. The message is shown to the volunteer."""

    __module__ = "boinctask"


class CannotResume(Exception):
    """State cannot be saved, or an intact checkpoint does not fit it."""

    __module__ = "boinctask"

    @classmethod
    def of_restoring(cls, name: str, error: Exception) -> "CannotResume":
        return cls(f"{name!r} cannot be restored: {type(error).__name__}: {error}")


class GpuUnavailable(RuntimeError):
    """The task was given a GPU, and torch cannot use it."""

    __module__ = "boinctask"
