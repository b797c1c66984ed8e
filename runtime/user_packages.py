"""Finds what a user's Python file imports from, without running it."""

import ast
from contextlib import suppress
from pathlib import Path

_DEEPEST = 4
"""How far above a file a package without an `__init__.py` is looked for."""


def import_root(file: Path) -> Path:
    """The folder that holds the file's outermost package, or else the file's own.

    A package has an `__init__.py`, or is a folder around the file that the file imports by its name.
    """
    root = file.parent
    named = imported_names(file)
    for depth, folder in enumerate(file.parents):
        is_regular_package = folder == root and (folder / "__init__.py").exists()
        # A module of the folder's name beside the file is what such an import would find first.
        is_shadowed = any((file.parent / f"{folder.name}{suffix}").exists() for suffix in ("", ".py"))
        is_named = depth < _DEEPEST and not is_shadowed and any(_leads_into(folder, name) for name in named)
        if folder.name.isidentifier() and (is_regular_package or is_named):
            root = folder.parent
    return root


def imported_names(file: Path) -> set[str]:
    """The full names that a file imports, such as `nets.blocks`. Relative ones start with their dots."""
    names: set[str] = set()
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level
                if node.module:
                    module += f"{node.module}."
                names.update(module + alias.name for alias in node.names)
    return names


def _leads_into(folder: Path, name: str) -> bool:
    """Whether the imported name is of something in the folder. A folder may be called `keras` by chance."""
    top, _, rest = name.partition(".")
    inner = folder / rest.partition(".")[0]
    return top == folder.name and bool(rest) and (inner.is_dir() or inner.with_suffix(".py").exists())
