"""
Runs a callable's first imports once, and finds out whether a fork of the process then equals a fresh process.

This runs inside the environment: standard library only, Python 3.10 or newer.
"""

from __future__ import annotations

import ast
import contextlib
import os
import stat
import sys
import warnings
from collections.abc import Generator, Iterator
from importlib.machinery import BuiltinImporter, PathFinder
from types import FrameType
from typing import Any

_PREFIX = os.path.join(sys.prefix, "")
_UNCHANGING = (_PREFIX, "/proc/", "/sys/", "/dev/")
_stat = os.stat
#: What a fresh process would do anew, by audit event or by the name of a built-in function.
_OBJECTIONS = {
    name: objection
    for objection, names in {
        "uses the network": "socket.connect socket.sendto socket.getaddrinfo socket.gethostbyname",
        "starts a process": "subprocess.Popen os.system os.posix_spawn",
        "reads the clock": "now utcnow today time time_ns localtime gmtime ctime asctime strftime clock_gettime "
        "clock_gettime_ns monotonic monotonic_ns perf_counter perf_counter_ns",
        "draws random numbers": "urandom getrandom getrandbits random seed",
    }.items()
    for name in names.split()
}
#: Modules whose own use of the clock or of chance, while they are imported, has no bearing on a poke's result.
_HARMLESS = (
    "logging.",  # The start of relativeCreated.
    "random.",  # Seeded anew in each fork.
    "numpy.random.",  # The same.
    "multiprocessing.process.",  # The key that a process shares with its children.
    "dateutil.parser.",  # The century of a year with two digits.
    "aiohttp.",  # The latest date that a cookie can have, and the masks of web sockets.
)

#: Top-level packages that are the user's own even if they are installed.
own_packages: set[str] = set()

#: Yields import statements with their files, and returns whether the code that follows may be looked at too.
Plan = Generator[tuple[ast.stmt, str], None, bool]


def leading_imports(body: list[ast.stmt], file: str, seen: set[str], call: str | None = None) -> Plan:
    """
    Yield the imports of installed packages that ``body``, and then its function ``call``, run before anything else.

    A later import may depend on what came before it, such as a variable that the callable sets. The user's own
    modules are only read, since their top level has to run at every poke.
    """
    for node in body:
        for module, statement in _imports(node):
            if _installed(module):
                yield statement, file
            elif not (yield from module_imports(module, seen)):
                return False
        if not _inert(node):
            return False
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == call:
            yield from leading_imports(node.body, file, seen)
    return True


def module_imports(module: str, seen: set[str], call: str | None = None) -> Plan:
    """Yield the leading imports of ``module`` and the packages above it, without running any of them."""
    parts, path = module.split("."), None
    for depth, part in enumerate(parts, 1):
        spec = PathFinder.find_spec(part, path)
        if spec is None or not (spec.origin or ".py").endswith(".py"):
            return False
        if spec.origin and spec.origin not in seen:
            seen.add(spec.origin)
            with open(spec.origin, "rb") as file:
                body = ast.parse(file.read(), spec.origin).body
            if not (yield from leading_imports(body, spec.origin, seen, call if depth == len(parts) else None)):
                return False
        path = list(spec.submodule_search_locations or ())
    return True


def _imports(node: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    if isinstance(node, ast.Import):
        yield from ((alias.name, ast.copy_location(ast.Import([alias]), node)) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module, node


def _inert(node: ast.stmt) -> bool:
    """Say whether running ``node`` cannot change what a later import does."""
    if isinstance(node, ast.ImportFrom):  # From one of the user's packages, a name may be a module that has to run.
        return not node.level and (_installed(node.module or "") or not _is_package(node.module or ""))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return not node.decorator_list and not _calls(node.args)
    if isinstance(node, ast.Assign):
        return all(isinstance(target, ast.Name) for target in node.targets) and not _calls(node)
    return isinstance(node, ast.Import) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _calls(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Call) for inner in ast.walk(node))


def _is_package(module: str) -> bool:
    return any(os.path.isdir(os.path.join(folder, *module.split("."))) for folder in sys.path)


def _installed(module: str) -> bool:
    top = module.partition(".")[0]
    if top in own_packages:
        return False
    spec = BuiltinImporter.find_spec(top) or PathFinder.find_spec(top)
    places = [] if spec is None else [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    return bool(places) and all(place == "built-in" or place.startswith(_PREFIX) for place in places)


class Witness:
    """Notes what imports take from outside the environment, and what they leave behind that a fork cannot copy."""

    def __init__(self) -> None:
        self._descriptors = set(os.listdir("/proc/self/fd"))
        self._objection: str | None = None
        self._listening = False
        # Installing a package changes one of these folders.
        installed = [_PREFIX + "conda-meta", *(folder for folder in sys.path if folder.endswith("site-packages"))]
        self._files = {(folder, True): _signature(folder, True) for folder in installed}
        sys.addaudithook(self._hear)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        def noted_stat(path: Any, *args: Any, **kwargs: Any) -> os.stat_result:
            self._hear("open", (path,))  # os.path.exists() and its kin raise no audit event.
            return _stat(path, *args, **kwargs)

        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.add(noted_stat)
        os.stat, self._listening = noted_stat, True
        sys.setprofile(self._see)
        try:
            yield
        finally:
            sys.setprofile(None)
            os.stat, self._listening = _stat, False

    def _see(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _OBJECTIONS:
            while frame.f_back and frame.f_code.co_name != "<module>":
                frame = frame.f_back
            if not f"{frame.f_globals.get('__name__')}.".startswith(_HARMLESS):
                self._objection = _OBJECTIONS[function.__name__]

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._listening:
            return
        if event in _OBJECTIONS:
            self._objection = _OBJECTIONS[event]
        elif event in ("open", "os.mkdir", "os.listdir", "os.scandir", "sqlite3.connect"):
            path = os.path.abspath(os.fsdecode(args[0])) if isinstance(args[0], str | bytes | os.PathLike) else _PREFIX
            key = path, event in ("os.listdir", "os.scandir")
            if not path.startswith(_UNCHANGING) and path not in sys.path and key not in self._files:
                self._files[key] = None  # Taking the signature raises an event too.
                self._files[key] = _signature(*key)

    def stale(self) -> bool:
        """Say whether a file that the imports looked at has changed since."""
        return any(_signature(*key) != signature for key, signature in self._files.items())

    def objection(self) -> str | None:
        """Say why this process must not be forked, or return None."""
        if self._objection:
            return self._objection
        if set(os.listdir("/proc/self/fd")) != self._descriptors:
            return "keeps a file open"
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # type: ignore[attr-defined, unused-ignore]
            return "starts a process"
        if _threaded():
            # A library that is made to be forked, as numpy's OpenBLAS is, ends its threads first.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                os.waitpid(os.fork() or os._exit(0), 0)
        return "starts threads" if _threaded() else None


def _threaded() -> bool:
    return len(os.listdir("/proc/self/task")) > 1


def _signature(path: str, listed: bool) -> object:
    try:
        if listed:
            return {*os.listdir(path)} - {"__pycache__"}
        found = _stat(path)
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(found.st_mode):
        return "folder"
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
