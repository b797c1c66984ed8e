"""Finds the modules that a user's file imports from beside it or from its package, without running it."""

from pathlib import Path

from cnntune.runtime.user_packages import import_root, imported_names


def helper_modules(file: Path) -> list[Path]:
    """The user's own modules that the file imports, directly or not."""
    file = file.resolve()
    root = import_root(file)
    found = [file]
    package = file.relative_to(root).parts[0]
    # The list grows during the loop, so each module that is found is searched in its turn.
    for module in found:
        # A relative import's name starts with a dot, and stands for the file's own package.
        for top in sorted({name.partition(".")[0] or package for name in imported_names(module)}):
            for folder in dict.fromkeys([file.parent, root]):
                paths = (*folder.glob(f"{top}.py"), *sorted((folder / top).rglob("*.py")))
                found += [path for path in paths if path not in found]
    return found[1:]
