"""The docstrings under a model's fields, read from its source only when a schema or the manual needs them.

Pydantic can read them as each class is made, but that would add a third of a second to the start of every process.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from pydantic import BaseModel


def field_docs(model: type[BaseModel]) -> dict[str, str]:
    """What each field holds, by its name. A field with no docstring or description is left out."""
    docs: dict[str, str] = {}
    for ancestor in reversed(model.__mro__):
        if ancestor.__module__.startswith("cnntune."):
            docs |= _docs_by_class(ancestor.__module__).get(ancestor.__name__, {})
    described = {name: field.description or docs.get(name) for name, field in model.model_fields.items()}
    return {name: text for name, text in described.items() if text}


@cache
def _docs_by_class(module: str) -> dict[str, dict[str, str]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: _docs_in(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _docs_in(definition: ast.ClassDef) -> dict[str, str]:
    docs = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docs[name] = inspect.cleandoc(text)
    return docs
