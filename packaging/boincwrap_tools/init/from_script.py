"""Drafts an app from a script: packages from its imports, files from the names that it holds."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from boincwrap_tools.errors import UserError
from boincwrap_tools.init.draft import Draft

# From conda-forge, where they share one BLAS, and torch comes without its gigabytes of CUDA.
_CONDA = {
    "torch": "pytorch-cpu",
    "torchvision": "torchvision",
    "numpy": "numpy",
    "openmm": "openmm",
}
_PIP_NAMES = {
    "Bio": "biopython",
    "PIL": "pillow",
    "absl": "absl-py",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "google": "protobuf",
    "hydra": "hydra-core",
    "mpl_toolkits": "matplotlib",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_WRITERS = re.compile(
    r"save\w*|to_(csv|json|parquet|pickle|excel|hdf)|write_(text|bytes)|imwrite|dump"
)
_FILE_NAME = re.compile(r"(\./)?(\w[\w .-]*/)*\w[\w .-]*\.[A-Za-z]\w*")


def draft(folder: Path, script: Path) -> Draft:
    trees, packages = _follow_imports(folder, script)
    written = {name: sure for tree in trees for name, sure in _written(tree)}
    named = {
        os.path.normpath(text)
        for tree in trees
        for text in _strings(tree)
        if _FILE_NAME.fullmatch(text)
    }
    inputs = sorted(
        Path(n).as_posix()
        for n in named - written.keys()
        if (folder / n).is_file() and not n.endswith(".py")
    )
    outputs = [
        name if sure else {"name": name, "optional": True} for name, sure in sorted(written.items())
    ]
    found = Draft(
        {"entrypoint": script.relative_to(folder).as_posix(), "inputs": inputs, "outputs": outputs}
    )
    found.files |= {f"samples/{name}": folder / name for name in inputs}
    finds_own_files = any("__file__" in ast.dump(tree) for tree in trees)
    if unshipped := [f"/{name}" for name in (*written, *(() if finds_own_files else inputs))]:
        found.app["exclude"] = unshipped
    found.files["environment.yml"] = _environment(packages).encode()
    found.remarks.append("inputs and outputs are guessed from the file names in the script")
    if packages - _CONDA.keys():
        found.remarks.append(
            "the pip packages are guessed from import names; check each before you run"
        )
    return found


def _follow_imports(folder: Path, script: Path) -> tuple[list[ast.Module], set[str]]:
    """The syntax trees of the script and its own modules, and the packages that they import."""
    trees, packages, waiting = {}, set(), [script]
    while waiting:
        path = waiting.pop()
        if path in trees:
            continue
        try:
            trees[path] = ast.parse(path.read_bytes(), str(path))
        except (SyntaxError, ValueError) as error:
            raise UserError(f"{path}: {error}") from error
        for name in _imports(trees[path]):
            own = [base / each for base in (script.parent, folder) for each in (name, f"{name}.py")]
            own = [
                file
                for each in own
                for file in (each, *each.rglob("*.py"))
                if file.is_file() and file.suffix == ".py"
            ]
            waiting += own
            if not own and name not in (*sys.stdlib_module_names, "boinctask", "__main__"):
                packages.add(name)
    return list(trees.values()), packages


def _imports(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in child.names)
        elif isinstance(child, ast.ImportFrom) and child.module and not child.level:
            yield child.module.partition(".")[0]
        elif not (
            isinstance(child, ast.Try) and re.search("ImportError|ModuleNotFound", ast.dump(child))
        ):
            yield from _imports(child)


def _strings(node: ast.AST) -> Iterator[str]:
    return (
        each.value
        for each in ast.walk(node)
        if isinstance(each, ast.Constant) and isinstance(each.value, str)
    )


def _written(tree: ast.Module) -> Iterator[tuple[str, bool]]:
    """File names in calls that write, each with whether the call is sure to be reached."""
    bound = _bound_names(tree)
    conditional = {
        id(inner)
        for branch in ast.walk(tree)
        if isinstance(branch, (ast.If, ast.ExceptHandler))
        and "__main__" not in ast.dump(getattr(branch, "test", branch))
        for inner in ast.walk(branch)
    }
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and _writes(call):
            is_method = isinstance(call.func, ast.Attribute)
            candidates = [call.func.value, *call.args] if is_method else call.args  # type: ignore[attr-defined]
            if name := _literal(candidates, bound):
                yield Path(os.path.normpath(name)).as_posix(), id(call) not in conditional


def _writes(call: ast.Call) -> bool:
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    if name == "open":
        return any(re.fullmatch(r"[wax][bt+]*", text) for text in _strings(call))
    return bool(_WRITERS.fullmatch(name))


def _literal(nodes: list[ast.expr], bound: dict[str, str]) -> str | None:
    """The file name that the first such expression plainly stands for."""
    for node in nodes:
        if (
            isinstance(node, ast.Call)
            and getattr(node.func, "id", "") == "Path"
            and len(node.args) == 1
        ):
            node = node.args[0]
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        text = node.value if isinstance(node, ast.Constant) else bound.get(name)
        if isinstance(text, str) and _FILE_NAME.fullmatch(text):
            return text
    return None


def _bound_names(tree: ast.Module) -> dict[str, str]:
    """Variables and argparse options whose value or default is a file name."""
    bound: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and (text := _literal([node.value], {})):
            bound |= {target.id: text for target in node.targets if isinstance(target, ast.Name)}
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
            default = _literal([each.value for each in node.keywords if each.arg == "default"], {})
            for option in (text for argument in node.args for text in _strings(argument)):
                bound |= {option.lstrip("-").replace("-", "_"): default} if default else {}
    return bound


def _environment(packages: set[str]) -> str:
    conda = sorted(_CONDA[name] for name in packages & _CONDA.keys())
    pip = sorted(
        {_PIP_NAMES.get(name, name.replace("_", "-")) for name in packages - _CONDA.keys()}
    )
    lines = ["channels:", "  - conda-forge", "dependencies:", "  - python=3.12"]
    lines += [f"  - {name}" for name in conda]
    lines += ["  - libblas * *openblas # half the download of MKL"] * bool(conda)
    lines += ["  - pip:"] * bool(pip) + [f"      - {name}" for name in pip]
    return "\n".join(lines) + "\n"
