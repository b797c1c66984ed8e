"""Tables that hold a whole sample in one cell, as lists within a list."""

import pytest

from cnntune.spec.errors import InputError


def table(folder, cell):
    rows = [f'"{cell.replace("N", str(n))}",{"ab"[n % 2]}' for n in range(20)]
    (folder / "rows.csv").write_text("\n".join(["values,label", *rows]))
    return folder / "rows.csv"


def test_json_lists_give_the_shape(pack, data):
    assert pack(table(data, "[[N, 2], [3, 4], [5, 6]]")).info.shape == (3, 2)


@pytest.mark.parametrize("cell", ["[[N 2] [3 4] [5 6]]", "[[N, 2, 3, 4], [5, 6]]", "[[[[N, 2], [3, 4], [5, 6]]]]"])
def test_other_lists_need_a_row_shape(pack, data, cell):
    with pytest.raises(InputError, match="Give a sample's shape"):
        pack(table(data, cell))
    assert pack(table(data, cell), row_shape=(3, 2)).info.shape == (3, 2)
