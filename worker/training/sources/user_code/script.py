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
    """A top-level statement of the script, with the global names that it uses."""

    node: ast.stmt
    reads: frozenset[str]
    binds: frozenset[str]
    changes: frozenset[str]
    """Names whose objects it may alter, as `config["units"] = 3` and `sizes.append(3)` do."""
    is_guarded: bool
    """Whether it is under `if __name__ == "__main__":`."""

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def makes_tuner(self) -> bool:
        return any(_called(node) in _TUNERS for node in _run_at_once(self.node))

    @property
    def is_setting(self) -> bool:
        """Whether it can affect any later code without binding a name that this code reads. It is always kept."""
        if isinstance(self.node, ast.ImportFrom):
            return self.node.module == "__future__" or self.node.names[0].name == "*"
        if not isinstance(self.node, ast.Expr | ast.Assign):
            return False
        text = ast.unparse(self.node)
        return text.startswith(_SETTINGS) or _called(self.node.value) in ("set_image_data_format", "set_floatx")


class Script:
    """A user's file, analysed for the statements that the name `target` depends on."""

    def __init__(self, tree: ast.Module, target: str, given: Collection[str]) -> None:
        """`given` names have values already: their statements are left out."""
        statements = list(_statements(tree.body, is_guarded=False))
        self._kept, needed = _needed(_before_tuner(statements, target), target, frozenset(given))
        self.defines_target = any(target in statement.binds for statement in statements)
        self.given = needed & set(given)
        """Those of the given names that `target` depends on."""

        imported = [statement for statement in statements if not statement.is_guarded]
        imported_names = {name for statement in imported for name in statement.binds}
        starts_search = any(statement.makes_tuner for statement in imported)
        needs_guarded_name = any((statement.binds & needed) - imported_names for statement in self._kept)
        self.must_be_cut = bool(self.given) or starts_search or needs_guarded_name
        """Whether a plain import of the whole file would go wrong."""

    def cut(self) -> ast.Module:
        """The script with only the statements that `target` needs."""
        return ast.Module([statement.node for statement in self._kept], [])


def _before_tuner(statements: list[_Statement], target: str) -> list[_Statement]:
    """Those up to the first tuner after `target`'s last definition. A search sees the names as they stand then."""
    defined_at = max((index for index, statement in enumerate(statements) if target in statement.binds), default=0)
    for index in range(defined_at + 1, len(statements)):
        if statements[index].makes_tuner:
            return statements[:index]
    return statements


def _needed(statements: list[_Statement], target: str, given: frozenset[str]) -> tuple[list[_Statement], set[str]]:
    """The statements and the names that `target` depends on, directly or through others."""
    # A call such as `plt.show()` looks like a change to `plt`, but must not be kept for that.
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
            # One name at a time: a line may import one that is needed, and one that the installed library lacks.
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
    inner_scopes = table.get_children()
    while inner_scopes:
        scope = inner_scopes.pop()
        inner_scopes.extend(scope.get_children())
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
    """The nodes that run when this one does, which leaves out definitions of functions and classes."""
    if not isinstance(node, _DEFINITIONS):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_at_once(child)


def _called(node: ast.AST) -> str:
    """The name that a call calls, such as `Hyperband` for `kt.Hyperband(...)`. Empty for any other node."""
    if not isinstance(node, ast.Call):
        return ""
    return ast.unparse(node.func).rpartition(".")[2]


def _root(node: ast.expr) -> str:
    """The variable that an expression starts from: `base`, in both `base.layers[0]` and `enumerate(base.layers)`."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute | ast.Subscript):
        return _root(node.value)
    if not isinstance(node, ast.Call):
        return ""
    if isinstance(node.func, ast.Name) and node.args:
        return _root(node.args[0])
    return _root(node.func)
