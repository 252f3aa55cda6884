"""Logs as volunteers post them. Triage and the launcher must find the same cause in each."""

import io
import json
import random
import textwrap
import time

import pytest
from rich.console import Console
from rich.traceback import Traceback

from boincwrap.diagnose import logs
from boincwrap.diagnose.diagnosis import diagnose
from boincwrap.diagnose.evidence import Evidence, Incident
from boincwrap_tools.triage.reading import read
from boincwrap_tools.triage.results import Result, Unreadable

HEADER = "Traceback (most recent call last):"
FRAMES = """\
  File "/data/boinc/slots/2/fold.py", line 203, in <module>
    sys.exit(start())
  File "/data/boinc/slots/2/fold.py", line 150, in start
    energy = anneal(chain, schedule)
             ^^^^^^^^^^^^^^^^^^^^^^^
  File "/data/boinc/slots/2/moves.py", line 12, in anneal
    return table.lookup
"""
LINK = "\nDuring handling of the above exception, another exception occurred:\n\n"
NO_SPACE = "OSError: [Errno 28] No space left on device: 'states.bin'"
BUG = "KeyError: 'temperature'"
CARD_FULL = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 MiB."
PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:9] Connection closed by peer [127.0.0.1]:77"

FAULTS = {
    NO_SPACE: "disk-full",
    BUG: "app-error",
    CARD_FULL: "gpu-out-of-memory",
    "MemoryError": "out-of-memory",
    "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 9 GiB": "out-of-memory",
    "BrokenPipeError: [Errno 32] Broken pipe": "worker-died",
    "ModuleNotFoundError: No module named 'tables'": "bad-environment",
    "openmm.OpenMMException: The integrator gave up, as the energy is NaN": "numerical",
    "RuntimeError: in the backward pass: CUDA error: an illegal memory access": "gpu-fault",
}


def traceback(error, frames=FRAMES):
    return f"{HEADER}\n{frames}{error}\n"


def stock(output, status=1):
    lines = [f"app exit status: 0x{status:x}"] if status else []
    lines.append(f"called boinc_finish({195 if status else 0})")
    ending = "".join(f"03:04:05 (66): {line}\n" for line in lines)
    return f"01:02:03 (66): wrapper (8.0.26018): starting\n{output}{ending}"


def triage(text):
    return read(Result("log", text))


def causes(output):
    """The causes found in a pasted log, in a stock wrapper's, and by the launcher."""
    launcher = diagnose(logs.complete(Evidence(Incident("it", status=1), output=output)), {})
    pasted = getattr(triage(output), "cause", "unreadable")
    return {pasted, triage(stock(output)).cause, launcher.cause.name}


def numbered(line, count):
    return "".join(line.format(number) + "\n" for number in range(count))


def each_line(change):
    def reshape(text, generator):
        lines = enumerate(text.splitlines(), generator.randrange(50))
        return "".join(change(line, number) + "\n" for number, line in lines)

    return reshape


def prefixed(prefix):
    return each_line(lambda line, number: prefix.format(number % 60) + line)


def hard_wrapped(text, generator):
    width = generator.randrange(20, 130)
    lines = (
        line[start : start + width]
        for line in text.splitlines()
        for start in range(0, len(line) or 1, width)
    )
    return "\n".join(lines) + "\n"


def word_wrapped(text, generator):
    width = generator.randrange(50, 130)
    return "".join(textwrap.fill(line, width) + "\n" for line in text.splitlines())


def head_cut(text, generator):
    return text[generator.randrange(1, text.rindex('  File "')) :]


def long_tail(text, generator):
    line = generator.choice(["pool {} shut down", "wandb:  loss_{0} 0.{0}", "bye from {}"])
    return text + numbered(line, generator.randrange(45, 150))


def ignored_at_exit(text, _):
    frame = '  File "/env/site-packages/bar.py", line 4, in __del__\n    self.file.flush()\n'
    ignored = traceback("ImportError: sys.meta_path is None", frame)
    return f"{text}Exception ignored in: <function Bar.__del__ at 0x7f>\n{ignored}"


def grouped(text, _):
    outer = f"{FRAMES}ExceptionGroup: two tasks failed (2 sub-exceptions)\n"
    return (
        f"  + Exception Group {HEADER}\n{textwrap.indent(outer, '  | ')}"
        f"  +-+---------------- 1 ----------------\n    | ValueError: too late\n"
        f"    +---------------- 2 ----------------\n{textwrap.indent(text, '    | ')}"
        f"    +------------------------------------\n"
    )


def boxed(text, _):
    rows = ["fold.py:203 in <module>", "", "❱ 203 sys.exit(start())", "moves.py:12 in anneal"]
    box = "".join(f"│ {row:<56} │\n" for row in rows)
    return f"╭{f' {HEADER[:-1]} ':─^58}╮\n{box}╰{'─' * 58}╯\n{text.splitlines()[-1]}\n"


def chained(text, _):
    return traceback("StopIteration") + LINK + text


unindented = each_line(lambda line, _: line.lstrip())
coloured = each_line(lambda line, _: f"\x1b[1;31m{line[:9]}\x1b[0m{line[9:]}")
quoted = prefixed("> ")
PREFIXES = [
    prefixed("[rank3]: "),
    prefixed("2031-07-09 11:12:{:02} "),
    prefixed("2031-07-09T11:12:{:02}.123456Z stderr F "),
    prefixed("[11:12:{:02}] ERROR fold.main - "),
    prefixed("Jul 09 11:12:{:02} box boinc[812]: "),
    prefixed("folder_1  | "),
    prefixed("(Actor pid=77) "),
]
PACKINGS = [
    each_line(lambda line, _: json.dumps({"log": line + "\n", "stream": "stderr"})),
    each_line(lambda line, _: line.replace("<", "&lt;").replace('"', "&quot;") + "<br>"),
    each_line(lambda line, _: line + "\r"),
    each_line(lambda line, _: line + "\n"),
    prefixed("    "),
]
ONE_LINE = [
    lambda text, _: " ".join(text.split()) + "\n",
    lambda text, _: json.dumps({"level": "error", "exception": text}) + "\n",
]
SHAPES = [unindented, coloured, quoted, hard_wrapped, word_wrapped, head_cut, long_tail]
SHAPES += [ignored_at_exit, grouped, boxed, chained, *PREFIXES, *PACKINGS, *ONE_LINE]


@pytest.mark.parametrize("reshape", SHAPES)
def test_each_shape(reshape):
    for error, cause in FAULTS.items():
        text = reshape(traceback(error), random.Random(error))
        assert causes(text) == {cause}, text


@pytest.mark.parametrize("reshape", [unindented, coloured, quoted, long_tail, *PREFIXES, *PACKINGS])
def test_a_shape_does_not_change_the_fingerprint(reshape):
    text = reshape(traceback(BUG), random.Random(0))
    assert triage(text).fingerprint == triage(traceback(BUG)).fingerprint


# In the order in which they befall a log: Python, a logger, a terminal, a forum.
STAGES = [
    [grouped, boxed, chained],
    [head_cut],
    [ignored_at_exit],
    [long_tail],
    PREFIXES,
    [hard_wrapped, word_wrapped],
    [coloured],
    [unindented],
    [quoted],
    PACKINGS,
]


def combined(text, generator):
    for stage in STAGES:
        if generator.random() < 0.4 and (stage != [head_cut] or '  File "' in text):
            text = generator.choice(stage)(text, generator)
    return text


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.large
def test_shapes_in_combination(seed):
    generator = random.Random(seed)
    for _ in range(100):
        error, cause = generator.choice(list(FAULTS.items()))
        text = combined(traceback(error), generator)
        assert causes(text) == {cause}, text


@pytest.mark.parametrize("ascii_only", [False, True])
@pytest.mark.parametrize("width", [50, 100])
def test_what_rich_really_prints(width, ascii_only):
    file = io.TextIOWrapper(io.BytesIO(), "ascii" if ascii_only else "utf-8", "replace")
    try:
        raise RuntimeError("while the second half of the batch was copied: CUDA out of memory")
    except RuntimeError:
        Console(file=file, width=width, force_terminal=True).print(Traceback())
    file.seek(0)
    assert causes(file.read()) == {"gpu-out-of-memory"}


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying", "gpu-out-of-memory"),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.", "out-of-memory"),
        ("ResourceExhaustedError: OOM when allocating tensor on GPU:0", "gpu-out-of-memory"),
        ("ResourceExhaustedError: OOM when allocating tensor by allocator cpu", "out-of-memory"),
        ("ImportError: DLL load failed: The paging file is too small", "out-of-memory"),
        ("ImportError: DLL load failed: Die Auslagerungsdatei ist zu klein", "out-of-memory"),
        ("RuntimeError: jaxlib was built using AVX instructions", "host-incompatible"),
        ("ImportError: libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "host-incompatible"),
        ("ImportError: libstdc++.so.6: version `CXXABI_1.3.15' not found", "host-incompatible"),
        ("OpenMMException: No compatible OpenCL device is available", "gpu-unavailable"),
        ("OpenMMException: No compatible CUDA device is available", "gpu-unavailable"),
        ("OSError: 4096 requested and 0 written", "disk-full"),
        ("sqlalchemy.exc.OperationalError: (sqlite3) database or disk is full", "disk-full"),
        ("RuntimeError: Can't flush (time = Fri May 2 2031\n, errno = 28, x)", "disk-full"),
        ("OSError: Unable to lock file, errno = 11, Resource temporarily unavailable", "app-error"),
        ('OSError: [WinError 4551] Geblokkeerd. Error loading "a.dll"', "host-incompatible"),
        ('OSError: [WinError 1114] Mislukt. Error loading "a.dll"', "host-incompatible"),
        ("distributed.scheduler.KilledWorker: Attempted to run task", "worker-died"),
        ("concurrent.futures.process.BrokenProcessPool: terminated abruptly", "worker-died"),
        (PEER, "worker-died"),
    ],
)
def test_what_libraries_print(error, cause):
    assert causes(traceback(error)) == {cause}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Fatal Python error: Illegal instruction\n\nCurrent thread 0x1:\n", "host-incompatible"),
        ("Windows fatal exception: code 0xc000001d\n", "host-incompatible"),
        ("run.sh: line 3:  81 Illegal instruction     (core dumped) python\n", "host-incompatible"),
        ("Segmentation fault (core dumped)\n", "crash"),
        ("what():  std::bad_alloc\nAborted (core dumped)\n", "out-of-memory"),
        ("libgomp: Thread creation failed: Resource temporarily unavailable\n", "out-of-memory"),
        ("[rank1]: BrokenPipeError: [Errno 32] Broken pipe\n", "worker-died"),
        (f"    save()\n{NO_SPACE}\n" + numbered("feed {} closed", 60), "disk-full"),
    ],
)
def test_a_log_with_no_traceback_and_no_status(text, cause):
    assert triage(text).cause == cause


def test_a_finalizers_exception_is_no_cause_even_without_its_warning():
    frame = '  File "bar.py", line 4, in __del__\n'
    assert causes(traceback(NO_SPACE) + traceback(BUG, frame)) == {"disk-full"}


def test_loky_names_the_signal():
    error = "loky.TerminatedWorkerError: A worker went.\n\nThe exit codes are {SIGSEGV(-11)}"
    assert triage(traceback(error)).detail == "a worker was killed by SIGSEGV"


def torchrun(status):
    others = numbered("[{0}]:\n  rank      : {0}\n  exitcode  : -15 (pid: 9)", 7)
    root = f"Root Cause (first observed failure):\n[0]:\n  exitcode  : {status} (pid: 8)\n"
    return traceback(f"errors.ChildFailedError: \n=======\nFailures:\n{others}{root}=======")


def ranks(*errors):
    """Ranks that print at the same time, a line each in turn."""
    rows = zip(*(traceback(error).splitlines() for error in errors), strict=True)
    return "".join(f"[rank{rank}]: {line}\n" for row in rows for rank, line in enumerate(row))


@pytest.mark.parametrize(
    ("text", "cause", "words"),
    [
        (torchrun(-9), "worker-died", "killed by SIGKILL"),
        (ranks(PEER, PEER) + torchrun(-9), "worker-died", "killed by SIGKILL"),
        (ranks(PEER, BUG, PEER) + torchrun(1), "app-error", "rank1 raised KeyError"),
        (ranks(CARD_FULL, PEER), "gpu-out-of-memory", "rank0 raised"),
        (traceback(NO_SPACE) + traceback(PEER) + torchrun(1), "disk-full", "a rank raised"),
    ],
)
def test_torchrun(text, cause, words):
    assert causes(text) == {cause}
    assert words in triage(text).detail


HANDLED = FRAMES.partition("start())\n")[2]


@pytest.mark.parametrize("reshape", [lambda text, _: text, unindented, quoted, *PREFIXES[:2]])
@pytest.mark.parametrize(
    "output",
    [
        traceback(CARD_FULL) + numbered("epoch {} done", 60),
        traceback(CARD_FULL, HANDLED) + numbered("{} of them", 60),
        traceback(CARD_FULL, HANDLED) + numbered("step {}", 8),
        traceback(CARD_FULL) + "Retrying with half the batch\nstep 1\n",
        traceback(CARD_FULL) + traceback(BUG),
    ],
    ids=["work", "handled", "handled, then work", "retried", "another"],
)
def test_an_error_that_the_script_got_past_is_no_cause(output, reshape):
    text = reshape(output, random.Random(0))
    assert triage(stock(text)).cause == "app-error"


def test_a_successful_log_stays_a_success():
    generator = random.Random(0)
    for _ in range(50):
        text = stock(combined(traceback(NO_SPACE), generator), status=0)
        assert triage(hard_wrapped(text, generator)).outcome == "success"


def test_a_tail_of_any_length_is_read_past():
    assert (
        triage(stock(traceback(NO_SPACE) + numbered("feed {} closed", 3000))).cause == "disk-full"
    )


def test_with_no_evidence_nobody_is_blamed():
    found = triage(stock("epoch 1\n"))
    assert (found.cause, found.blame) == ("app-error", "unknown")
    assert triage(stock(traceback(BUG))).blame == "app"
    assert isinstance(triage("Dear all, my tasks fail.\n"), Unreadable)


@pytest.mark.parametrize(
    "piece",
    [
        *("1", " ", "a", "|", "A", "[", "\x1b]", "<b ", "Process ", 'File "', "│ a:1 ", '{"a":'),
        *(f"{HEADER}\n", '  File "a", line 1, in f\n', "Exception ignored\n", "ValueError: x\n"),
        *("DataLoader worker ", "but found invalid values:", "no kernel image is available"),
        traceback(BUG) + LINK,
        traceback("ChildFailedError: "),
    ],
    ids=lambda piece: repr(piece[:20]),
)
@pytest.mark.large
def test_time_is_linear_on_hostile_text(piece):
    def seconds(size):
        text = traceback("RuntimeError: CUDA out of memory ")[:-1] + piece * (size // len(piece))
        started = time.process_time()
        diagnose(logs.complete(Evidence(Incident("it", status=1), output=text)), {})
        return time.process_time() - started

    # A busy machine can slow any one trial, even by its CPU time. A faster growth would slow all.
    assert any(seconds(120_000) < 20 * seconds(15_000) + 0.1 for _ in range(3))
