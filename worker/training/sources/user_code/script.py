"""Finds the statements of a tuning script that one of its definitions needs, so that the rest need not run.

The rest loads data, searches, trains and plots. It is slow, it often fails away from its author's machine, and a tuner
that is made with `overwrite=True` deletes earlier results.
"""

import ast
import copy
import symtable
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_TUNERS = {"RandomSearch", "GridSearch", "BayesianOptimization", "Hyperband"}
_SETTINGS = ("sys.path", "os.environ")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclass(frozen=True)
class _Statement:
    node: ast.stmt
    reads: frozenset[str]
    binds: frozenset[str]
    changes: frozenset[str]
    """Names whose objects it may alter, as `config["units"] = 3` and `sizes.append(3)` do."""
    is_guarded: bool
    """It is under `if __name__ == "__main__":`."""

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def makes_tuner(self) -> bool:
        return any(_called(node) in _TUNERS for node in _run_at_once(self.node))

    @property
    def is_setting(self) -> bool:
        if isinstance(self.node, ast.ImportFrom):
            return self.node.module == "__future__" or self.node.names[0].name == "*"
        if not isinstance(self.node, ast.Expr | ast.Assign):
            return False
        text = ast.unparse(self.node)
        return text.startswith(_SETTINGS) or _called(self.node.value) in ("set_image_data_format", "set_floatx")


class Script:
    def __init__(self, tree: ast.Module, target: str, given: Collection[str]) -> None:
        """`given` names have values already: their statements are left out."""
        statements = list(_statements(tree.body, is_guarded=False))
        defined = [index for index, statement in enumerate(statements) if target in statement.binds]
        # The search sees the names as they stand when its tuner is made.
        later = (index for index, each in enumerate(statements) if each.makes_tuner and index > max(defined, default=0))
        self._kept, needed = _needed(statements[: next(later, None)], target, frozenset(given))
        self.defines_target = bool(defined)
        self.given = needed & set(given)
        unguarded = {name for statement in statements if not statement.is_guarded for name in statement.binds}
        self.must_be_cut = bool(
            self.given
            or any(statement.makes_tuner and not statement.is_guarded for statement in statements)
            or any(statement.is_guarded and (statement.binds & needed) - unguarded for statement in self._kept)
        )

    def cut(self) -> ast.Module:
        return ast.Module([statement.node for statement in self._kept], [])


def _needed(statements: list[_Statement], target: str, given: frozenset[str]) -> tuple[list[_Statement], set[str]]:
    modules = {name for statement in statements if statement.is_import for name in statement.binds}
    needed = {target}
    kept: list[_Statement] = []
    while True:
        wanted = needed - given
        found = [each for each in statements if each.is_setting or wanted & (each.binds | (each.changes - modules))]
        if len(found) == len(kept):
            return kept, needed
        kept = found
        needed = needed.union(*(statement.reads for statement in kept))


def _statements(body: list[ast.stmt], *, is_guarded: bool) -> Iterator[_Statement]:
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__"):
            yield from _statements(node.body, is_guarded=True)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            # One name at a time: an old script's line may hold one that is needed and one that no longer exists.
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                name = alias.asname or alias.name.partition(".")[0]
                yield _Statement(single, frozenset(), frozenset([name]), frozenset(), is_guarded)
        else:
            yield _analysed(node, is_guarded)


def _analysed(node: ast.stmt, is_guarded: bool) -> _Statement:
    table = symtable.symtable(ast.unparse(node), "", "exec")
    binds = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    reads = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced()}
    scopes = table.get_children()
    for scope in scopes:
        scopes.extend(scope.get_children())
        reads.update(symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
    changes = set()
    for part in _run_at_once(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            changes.add(_root(part))
        elif (
            isinstance(part, ast.Expr)
            and isinstance(part.value, ast.Call)
            and not isinstance(part.value.func, ast.Name)
        ):
            changes.add(_root(part.value.func))
    if changes & binds:
        # As in `for layer in base.layers: layer.trainable = False`.
        changes.update(_root(part.iter) for part in _run_at_once(node) if isinstance(part, ast.For))
    return _Statement(node, frozenset(reads), frozenset(binds), frozenset(changes), is_guarded)


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, _DEFINITIONS):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_at_once(child)


def _called(node: ast.AST) -> str:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        is_wrapped = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.args
        node = node.value if not isinstance(node, ast.Call) else node.args[0] if is_wrapped else node.func
    return node.id if isinstance(node, ast.Name) else ""
