"""Finding what a test command needs from outside the system's folders, and nothing more."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from remit.kits.software_change.git import Git, split

# The variable that moves each folder, its usual place in the home directory, and the parts of it
# that hold programs and packages. The other parts hold settings and credentials.
_MANAGERS = (
    ("PYENV_ROOT", ".pyenv", "bin libexec plugins pyenv.d shims version versions"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "."),
    ("POETRY_VIRTUALENVS_PATH", ".cache/pypoetry/virtualenvs", "."),
    ("NVM_DIR", ".nvm", "versions"),
    ("VOLTA_HOME", ".volta", "bin tools"),
    ("COREPACK_HOME", ".cache/node/corepack", "."),
    ("CARGO_HOME", ".cargo", "bin registry git/db git/checkouts"),
    ("RUSTUP_HOME", ".rustup", "settings.toml toolchains"),
    ("GOPATH", "go", "pkg/mod"),
    ("RBENV_ROOT", ".rbenv", "bin libexec plugins rbenv.d shims version versions"),
    ("ASDF_DATA_DIR", ".asdf", "bin lib installs plugins shims"),
    ("MISE_DATA_DIR", ".local/share/mise", "installs shims"),
    ("", ".tool-versions", "."),
    ("", ".m2", "repository wrapper"),
)
_VARIABLES = (
    *(variable for variable, _, _ in _MANAGERS if variable),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN"),
    *("GOROOT", "JAVA_HOME"),
)
_PARTS = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
# One of these marks a folder as nothing but an installation: Homebrew, Go, a JDK.
_INSTALLATIONS = ("Cellar", "pkg/tool", "lib/modules")
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_DEPENDENCIES = re.compile(
    r"node_modules|bower_components|vendor|deps|__pypackages__|\.tox|\.nox|\.pixi|.*\.egg-info"
)


def variables() -> dict[str, str]:
    """Return the host's variables that say where programs are."""
    return {name: os.environ[name] for name in ("PATH", *_VARIABLES) if name in os.environ}


def dependencies(root: Path) -> list[Path]:
    """Return the folders of installed packages in a checkout, none of which git tracks."""
    untracked = split(Git(root)("ls-files", "-z", "--others", "--directory"))
    return [
        path
        for path in (root / name for name in untracked)
        if os.path.isdir(path)  # noqa: PTH112
        and (_DEPENDENCIES.fullmatch(path.name) or _has(path, _ENVIRONMENTS))
    ]


def toolchains(words: Iterable[str], workspace: Path, installed: Iterable[Path]) -> Iterator[Path]:
    """Yield what the PATH, the programs among `words` and the `installed` folders rest on."""
    for variable, usual, parts in _MANAGERS:
        folder = Path(os.environ.get(variable) or Path.home() / usual)
        yield from (folder / part for part in parts.split())
    folders = [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    folders += [folder / "bin" for folder in installed]
    folders += [Path(value, "bin") for name, value in variables().items() if name[-5:] == "_HOME"]
    programs = [folder / "python" for folder in folders]
    for word in words:
        if found := shutil.which(workspace / word if "/" in word else word):
            programs.append(Path(found))
    for folder in folders:
        yield from _installation(folder)
    seen = set()
    while programs:
        program = Path(os.path.normpath(programs.pop()))
        if program not in seen and os.access(program, os.X_OK):
            seen.add(program)
            yield program
            yield from _installation(program.parent)
            programs += _rests_on(program)


def import_paths(environment: Path) -> Iterator[Path]:
    """Yield the folders that editable installs in a Python environment import from."""
    for file in environment.glob("lib/python*/site-packages/*.pth"):
        yield from (Path(line) for line in os.fsdecode(file.read_bytes()).splitlines())
    for file in environment.glob("lib/python*/site-packages/__editable__*finder.py"):
        for mapping in re.findall(r"(?m)^MAPPING.*", os.fsdecode(file.read_bytes())):
            for module, place in re.findall(r"'([\w.]+)': '([^']+)'", mapping):
                yield from Path(place).parents[module.count(".") :][:1]


def _has(folder: Path, names: Iterable[str]) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in names)


def _installation(folder: Path) -> Iterator[Path]:
    if folder.name not in ("bin", "sbin", "shims"):
        return
    yield folder
    if folder.parent == Path.home():
        return
    if _has(folder.parent, _INSTALLATIONS):
        yield folder.parent
    yield from (folder.parent / part for part in _PARTS)
    if _has(folder.parent, _ENVIRONMENTS):
        yield from (folder.parent / part for part in ("share", "ssl", "conda-meta"))


def _rests_on(program: Path) -> list[Path]:
    """Return the file that a link points to, or the interpreter that a script names."""
    if program.is_symlink():
        return [program.parent / program.readlink(), program.resolve()]
    with suppress(OSError), program.open("rb") as file:
        if named := re.match(rb"#!\s*(/[^\s\0]+)", file.readline(1024)):
            return [Path(os.fsdecode(named[1]))]
    return []
