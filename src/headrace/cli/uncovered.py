"""Finds the `fluid` names that a program uses and the layer lacks, without running either.

Paddle must not be imported first: programs set its flags in `os.environ` before they import it.
"""

from __future__ import annotations

import ast
import functools
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_LAYER = Path(__file__).parents[1] / "paddle" / "fluid"
_ROOTS = ("paddle.fluid.", "headrace.paddle.fluid.")
_IMPORT = re.compile(r"(?:\bfrom +(\.*)([\w.]*) +)?\bimport\b *(\([^)]*|(?:\\\n|.)*)")
_SOMETIMES = "<sometimes>"
_ABSENCES = {"AttributeError", "BaseException", "Exception", "ImportError", "ModuleNotFoundError"}


class Use(NamedTuple):
    name: str
    file: Path
    line: int
    # False under a condition or a guard, and in a function that only such code calls, or none.
    is_reached: bool


def uncovered_in(script: Path) -> list[Use]:
    """In the script, and in the modules beside it that it imports."""
    root = script.resolve().parent
    if not _mentions_fluid(script.resolve(), root):
        return []
    files, sources = [script.resolve()], []
    for file in files:  # which grows
        sources.append(source := _Source(file, root, is_main=file == files[0]))
        files += [each for each in source.imported if each not in files]
    reached = [f"<{files[0]}>"]
    for scope in reached:
        reached += {name for source in sources for name in source.mentions[scope]}.difference(reached)
    return [
        Use(name, Path(os.path.relpath(source.file, root)), line, scope in reached)
        for source in sources
        for name, line, scope in source.lacking()
    ]


def describe(uses: list[Use]) -> str:
    places = defaultdict(list)
    for use in sorted(uses, key=lambda use: (use.name, not use.is_reached, use.file, use.line)):
        places[use.name].append(use)
    width = max(map(len, places))
    lines = ["this program uses parts of Paddle 1.x that are not covered:"]
    for name, (first, *others) in places.items():
        where = f"{first.file}:{first.line}"
        more = f" and {len(others)} more" if others else ""
        lines.append(f"  {name:{width}}  {where}{more}{'' if first.is_reached else ' (may not be reached)'}")
    return "\n".join(lines)


def first_uncovered(dotted: str) -> str | None:
    """`fluid.a.b` up to its first part that is not covered. A class's attributes are not looked into."""
    if (root := next((root for root in _ROOTS if dotted.startswith(root)), None)) is None:
        return None
    parts, module = dotted.removeprefix(root).split("."), _LAYER
    for count, part in enumerate(parts, 1):
        if _file_of(module / part):
            module /= part
        elif part in _names_of(module) or part.startswith("__") or part == "*":
            return None
        else:
            return ".".join(["fluid", *parts[:count]])
    return None


def _mentions_fluid(script: Path, root: Path) -> bool:
    """Parsing a large project takes seconds, which scripts that have no `fluid` should not wait for."""
    files = [script]
    for file in files:  # which grows
        try:
            text = file.read_text("utf-8", "replace")
        except OSError:
            continue
        if "fluid" in text:
            return True
        for dots, module, names in _IMPORT.findall(text):
            for name in re.findall(r"[\w.]+|\*", names):
                found = _files_of(f"{module}.{name}".strip("."), _start(file, len(dots), root))
                files += [each for each in found if each not in files]
    return False


def _start(file: Path, level: int, root: Path) -> Path:
    """The folder in which an import with that many leading dots is looked for."""
    return file.parents[min(level, len(file.parents)) - 1] if level else root


def _files_of(dotted: str, folder: Path) -> Iterator[Path]:
    """The module's file and those of its packages."""
    for part in filter(None, dotted.split(".")):
        if file := _file_of(folder := folder / part):
            yield file
        if not os.path.isdir(folder):
            return


def _file_of(module: Path) -> Path | None:
    """Its case must match, also where the file system ignores case."""
    files = (module / "__init__.py", module.with_name(f"{module.name}.py"))
    found = next((file for file in files if os.path.isfile(file)), None)
    return found if found and {module.name, f"{module.name}.py"} & set(os.listdir(module.parent)) else None


@functools.cache
def _names_of(module: Path) -> list[str]:
    for node in _parse(_file_of(module) or module).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    return []


def _parse(file: Path) -> ast.Module:
    """What cannot be read is left for Python to report, if the program gets there."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read_bytes())
    except (OSError, RecursionError, SyntaxError, ValueError):
        return ast.Module([], [])


class _Source:
    """One file. A scope is a function's or a class's bare name, `<file>`, or `_SOMETIMES`."""

    def __init__(self, file: Path, root: Path, is_main: bool) -> None:
        self.file, self._root, self._is_main = file, root, is_main
        self.imported: list[Path] = []
        self.mentions: dict[str, set[str]] = defaultdict(set)
        self._aliases: dict[str, str] = {}
        self._uses: list[tuple[str, int, str]] = []
        waiting: list[tuple[ast.AST, str, dict[str, str]]] = [(_parse(file), f"<{file}>", self._aliases)]
        # A function's body is read after the module's, so that it sees every import.
        while waiting:
            body, scope, aliases = waiting.pop(0)
            self._aliases = dict(aliases) if not isinstance(body, ast.Module) else aliases
            stack = [(node, scope) for node in reversed(list(ast.iter_child_nodes(body)))]
            while stack:
                node, scope = stack.pop()
                if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                    is_special = node.name in ("__init__", "__call__") and isinstance(body, ast.ClassDef)
                    inner = scope if is_special or scope == _SOMETIMES else node.name
                    waiting.append((node, inner, self._aliases))
                else:
                    self._note(node, scope)
                    stack += reversed(list(self._children(node, scope)))

    def lacking(self) -> list[tuple[str, int, str]]:
        return list(dict.fromkeys(self._uses))

    def _children(self, node: ast.AST, scope: str) -> Iterator[tuple[ast.AST, str]]:
        certain: list[ast.AST] = list(ast.iter_child_nodes(node))
        if isinstance(node, (ast.If, ast.IfExp)):
            is_entry = self._is_main and ast.unparse(node.test) == "__name__ == '__main__'"
            certain = [node.test, *(node.body if is_entry and isinstance(node, ast.If) else ())]
        elif isinstance(node, ast.Try):
            is_guard = any(each.type is None or _ABSENCES & _words(each.type) for each in node.handlers)
            certain = [*node.finalbody, *(() if is_guard else node.body)]
        elif isinstance(node, ast.BoolOp):
            certain = [node.values[0]]
        elif isinstance(node, (ast.Lambda, ast.Match)):
            certain = []
        for child in ast.iter_child_nodes(node):
            yield child, scope if child in certain else _SOMETIMES

    def _note(self, node: ast.AST, scope: str) -> None:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            self._note_import(node, scope)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            self._check(dotted := self._dotted(node.value), node.lineno, scope)
            if dotted or scope != _SOMETIMES:  # not `except ImportError: fluid = None`
                self._aliases[node.targets[0].id] = dotted
        elif isinstance(node, ast.arg):
            self._aliases.pop(node.arg, None)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._aliases.update(dict.fromkeys(_words(node.target), ""))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            self.mentions[scope].add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            self.mentions[scope].add(node.attr)
            self._check(self._dotted(node), node.lineno, scope)
        elif isinstance(node, ast.Call) and self._dotted(node.func).startswith(_ROOTS):
            for keyword in node.keywords:
                if keyword.arg in ("lod_level", "lod_levels") and any(map(_is_set, ast.walk(keyword.value))):
                    self._uses.append((f"sequences ({keyword.arg})", keyword.lineno, scope))

    def _note_import(self, node: ast.Import | ast.ImportFrom, scope: str) -> None:
        level, module = getattr(node, "level", 0), getattr(node, "module", None)
        for alias in node.names:
            dotted = f"{module}.{alias.name}" if module else alias.name
            if not level:
                binds_top = isinstance(node, ast.Import) and not alias.asname
                top = dotted.partition(".")[0]
                self._aliases[top if binds_top else alias.asname or alias.name] = top if binds_top else dotted
                self._check(dotted, node.lineno, scope)
            for file in _files_of(dotted, _start(self.file, level, self._root)):
                self.imported += [file] * (file not in self.imported)
                self.mentions[scope].add(f"<{file}>")

    def _dotted(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            return (owner := self._dotted(node.value)) and f"{owner}.{node.attr}"
        return self._aliases.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _check(self, dotted: str, line: int, scope: str) -> None:
        if name := first_uncovered(dotted):
            self._uses.append((name, line, scope))


def _words(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _is_set(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and bool(node.value)
