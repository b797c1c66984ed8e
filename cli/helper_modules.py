"""Finds the modules that a user's file imports from beside it or from its package, without running it."""

from pathlib import Path

from cnntune.runtime.user_packages import import_root, imported_names


def helper_modules(file: Path) -> list[Path]:
    """Those that it imports, directly or not."""
    file = file.resolve()
    found, waiting, root = {file: None}, [file], import_root(file)
    package = file.relative_to(root).parts[0]
    for module in waiting:
        for top in sorted({name.partition(".")[0] or package for name in imported_names(module)}):
            for folder in dict.fromkeys([file.parent, root]):
                for path in (*folder.glob(f"{top}.py"), *sorted((folder / top).rglob("*.py"))):
                    if path not in found:
                        found[path] = None
                        waiting.append(path)
    return list(found)[1:]
