"""A spec as YAML that people like to read: each layer and each range on one line."""

from typing import Any

import yaml

_LONGEST_INLINE = 165
"""A layer or a range goes on one line if its `repr`, which is longer than its YAML, has fewer characters than this."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        # PyYAML would not indent a list under its key.
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str) -> yaml.Node:
        # Our reader takes more plain words for numbers than PyYAML's does, such as 1e5.
        style = None
        if text[:1] in set("+-.0123456789"):
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def represent_keys(self, mapping: dict[str, Any]) -> yaml.Node:
        is_leaf = bool(mapping.keys() & {"type", "values", "min", "ref"}) and len(str(mapping)) < _LONGEST_INLINE
        return self.represent_mapping("tag:yaml.org,2002:map", mapping.items(), flow_style=is_leaf)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        is_leaf = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_leaf)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(dict, _Dumper.represent_keys)
_Dumper.add_representer(list, _Dumper.represent_items)


def write_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
