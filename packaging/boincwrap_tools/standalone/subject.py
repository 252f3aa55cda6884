"""What `run` and `check` are pointed at: an app folder or a packed version, with a work unit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from boincwrap.client import init_data
from boincwrap.formats.job import Input, Job
from boincwrap_tools import app, app_version, platforms
from boincwrap_tools.app_version import AppVersion
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack import build, stock_app
from boincwrap_tools.pack.build import Packed
from boincwrap_tools.pack.version import templates
from boincwrap_tools.result_rules import Rules
from boincwrap_tools.standalone.slot import WorkUnit

# The client's name for a type of GPU, by the words that plan classes use for it.
_GPU_TYPES = {
    "cuda|nvidia": "NVIDIA",
    "(?<![a-z])(ati|amd(?!64)|rocm|hip)(?![a-z])": "ATI",
    "intel_gpu": "intel_gpu",
    "apple_gpu": "apple_gpu",
    "opencl|gpu": "NVIDIA",
}


@dataclass(frozen=True)
class Subject:
    """An app version, and the work unit to run with it."""

    version: AppVersion
    job: Job
    work: WorkUnit
    resources: app.Resources
    plan_class: str = ""  # of a stock app version, where nothing else says that it uses a GPU
    rules: Rules | None = None  # for its results. Only `app.toml` has them

    @property
    def outputs(self) -> tuple[app.Output, ...]:
        """The outputs with their tolerances, where those are known."""
        return self.rules.outputs if self.rules else ()

    def settings(self, ncpus: float) -> dict[str, object]:
        """What a server and a client would grant it, as tags of `init_data.xml`."""
        gpu = {"gpu_type": "NVIDIA", "gpu_device_num": 0} if self.job.gpu else {}
        if named := [
            kind for words, kind in _GPU_TYPES.items() if re.search(words, self.plan_class)
        ]:
            card = init_data.parse_arguments(list(self.work.args)).device or 0
            gpu = {"gpu_type": named[0], "gpu_device_num": card}
        return {
            "ncpus": ncpus,
            # At a volunteer's idle priority, other work on this machine would starve the task.
            "no_priority_change": 1,
            "rsc_disk_bound": templates.disk_bound(self.version, self.job),
            **gpu,
        }


def load(
    path: Path,
    target: str | None = None,
    inputs: Mapping[str, Path] = {},
    args: Sequence[str] = (),
    own_folders: Iterable[Path] = (),
    prove: bool = False,
) -> Subject:
    """Read or build the app version at `path`, and make a work unit for it."""
    packed, samples, rules = _pack(path, target, inputs, own_folders, prove)
    version, job = packed.version, packed.job
    if version.main_program.source.name.endswith(".exe") != platforms.here().is_windows:
        raise UserError(f"{path} is for another platform than this machine's")
    declared = list(job.inputs)
    if job.python is None:  # only the project's own templates know a job.xml's inputs
        declared += [Input(name) for name in inputs.keys() - {each.name for each in declared}]
    copied = frozenset(each.name for each in declared if templates.is_copied(each, job))
    outputs = tuple(each.name for each in job.outputs)
    work = WorkUnit(job.name, _inputs(declared, inputs, samples), outputs, tuple(args), copied)
    stock_class = packed.plan_class.lower() if job.python is None else ""
    return Subject(version, job, work, packed.resources, stock_class, rules)


def _pack(
    path: Path,
    target: str | None,
    inputs: Mapping[str, Path],
    own_folders: Iterable[Path],
    prove: bool,
) -> tuple[Packed, Path | None, Rules | None]:
    """Build or read the app version. Its samples and rules come with it, if it has any."""
    if stock_app.is_stock(path):
        return stock_app.build(path), path / app.SAMPLES, None
    if (path / app_version.FILE).exists() and not (path / app.FILE).exists():
        version = app_version.read(path)
        job = version.job()
        resources = app.Resources(job.memory_mb, job.disk_mb)
        return Packed(version, job, platforms.here(), resources=resources), None, None
    described = replace(app.load(path, target), is_trial=True)
    samples = described.folder / app.SAMPLES
    _inputs(described.inputs, inputs, samples)  # a missing one should not cost a build first
    return build.build(described, own_folders, prove), samples, Rules.of(described)


def _inputs(
    declared: Sequence[Input], given: Mapping[str, Path], samples: Path | None
) -> dict[str, Path]:
    """The file for each input: the given one, or else its sample."""
    names = [each.name for each in declared]
    if unknown := [name for name in given if name not in names]:
        raise UserError(f"--input {unknown[0]}: the app's inputs are: {', '.join(names) or 'none'}")
    found = {}
    for each in declared:
        path = given.get(each.name, samples / each.name if samples else None)
        if path and path.is_file():
            found[each.name] = path
        elif each.name in given:
            raise UserError(f"--input {each.name}: there is no file {path}")
        elif not each.optional:
            alternative = f", or as {path}" if path else ""
            raise UserError(f"give the input with --input {each.name}=PATH{alternative}")
    return found
