"""A table of corrections means the same however a person or a spreadsheet saved it."""

import pytest

from tests.dataset.files import write_classes
from tests.dataset.layouts import labels

HEADER = "path,label,action,corrected\n"
ROWS = "cat/0.png,cat,relabel,héron\nhéron/1.png,héron,relabel,cat\n"
CLEAN = HEADER + ROWS
FORMS = {
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "title": f"Checked by Ann, in March\n\n{CLEAN}",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "two rows of headings": f"Sample,,Decision,\n{CLEAN}",
    "code fence": f"```csv\n{CLEAN}```\n",
    "two tables joined": CLEAN + CLEAN,
    "typed actions": CLEAN.replace("relabel", "Relabel.", 1).replace("relabel", "\uff52elabel"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_corrects_the_same_samples(pack, data, tmp_path, form):
    (tmp_path / "c.csv").write_text(FORMS[form], encoding="utf-8")
    packed = pack(write_classes(data, ["cat", "héron"], each=2), corrections=str(tmp_path / "c.csv"))
    assert labels(packed) == {"cat/0.png": "héron", "cat/1.png": "cat", "héron/0.png": "héron", "héron/1.png": "cat"}
