"""Finds the modules that a user's file imports from beside it, without running it."""

import ast
from contextlib import suppress
from pathlib import Path


def helper_modules(file: Path) -> list[Path]:
    """The modules beside the file that it imports, directly or not."""
    found, waiting, folder = {file: None}, [file], file.resolve().parent
    for module in waiting:
        with suppress(OSError, SyntaxError, ValueError):
            nodes = ast.walk(ast.parse(module.read_bytes()))
            for name in (name for node in nodes for name in _imported_roots(node)):
                for path in (*folder.glob(f"{name}.py"), *sorted((folder / name).rglob("*.py"))):
                    if path not in found:
                        found[path] = None
                        waiting.append(path)
    return list(found)[1:]


def _imported_roots(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module.partition(".")[0]] if node.module and not node.level else []
    return [alias.name.partition(".")[0] for alias in node.names] if isinstance(node, ast.Import) else []
