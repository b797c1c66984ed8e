"""Tables that list the sample files, as people and spreadsheets write them."""

import shutil

import pytest

from cnntune.spec.errors import InputError
from tests.dataset.files import levels, skipped, warnings, write_classes, write_image
from tests.real_data import real_data

PATHS = ["img/a.png", "img/b é.png", "img/c.png", "img/d.png"]
LABELS = ["cat", "héron", "cat", "héron"]


def lines(form, labels=LABELS):
    return "".join(form.format(path, label) + "\n" for path, label in zip(PATHS, labels, strict=True))


CLEAN = "path,label\n" + lines("{},{}")
FORMS = {
    "no header": lines("{},{}"),
    "spaces": lines("{}  {}"),
    "spaces, label first": "# label path\n" + lines('{1} "{0}"'),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": '"Class", "File Name"\n' + lines('"{1}", "{0}"'),
    "windows": CLEAN.replace("/", "\\").replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title and blanks": "Birds, and cats\n,\n\n" + CLEAN.replace("\n", ",,\n\n"),
    "letter case": "PATH,Label\n" + lines("{},{}", ["cat", "héron", "CAT", "Héron"]).replace("img", "IMG"),
    "another machine": lines("C:\\data\\{},{}"),
    "bare ids": "id,kind\n" + lines("{},{}").replace("img/", "").replace(".png", ""),
    "row numbers": ",file,kind\n" + lines("7,{},{}"),
    "notes": "file,kind,Notes\n" + lines("{},{},seen"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "other order": "\n".join(reversed(lines("{},{}").splitlines())),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252", "mac_roman", "cp850")},
}


@pytest.fixture
def manifest(data):
    for level, path in enumerate(PATHS):
        write_image(data / path, level)

    def manifest(text, name="list.csv"):
        (data / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return data / name

    return manifest


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_set(pack, manifest, data, form):
    for source in (manifest(FORMS[form]), data):
        packed = pack(source)
        assert (levels(packed), packed.y.tolist()) == ([0, 1, 2, 3], [0, 1, 0, 1])
        assert (list(packed.info.classes), packed.info.skipped) == (["cat", "héron"], ())


@pytest.mark.parametrize("targets", ["1234.5 -2 0.25 1e3", "1234,5 -2 0,25 1000", "1.234,5 \u22122 0,25 1.000,0"])
def test_regression_targets(pack, manifest, targets):
    assert pack(manifest(lines("{};{}", targets.split()))).y.tolist() == [[1234.5], [-2], [0.25], [1000]]


def test_several_targets(pack, manifest):
    packed = pack(manifest("file,x,size,y\n" + lines("{},0.5,9,{}", "1234")), label_column=["y", "x"])
    assert packed.y.tolist() == [[1, 0.5], [2, 0.5], [3, 0.5], [4, 0.5]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (lines("{};{}", ["1,234", "2,500", "3", "4"]), {}, "line 1: the comma"),
        (lines("{},{}", ["1.5", "2.5", "3.5 kg", "4.5"]), {}, "line 3: '3.5 kg' is not a plain number"),
        (CLEAN.replace("c.png,cat", "c.png,cat,wild"), {}, "line 4: there are 3 cells"),
        (CLEAN.replace("c.png,cat", 'c.png,"cat'), {}, "line 4.*quotation mark"),
        ("file,age,sex\n" + lines("{},3,{}"), {}, "age, sex. Name one in label_column"),
        ("path,label,split\n" + lines("{},{},spare"), {}, "line 2: the split is 'spare'"),
        (CLEAN, {"group_by": "lable"}, "Did you mean label"),
        (CLEAN.replace("img/", "gone/x"), {}, "Most samples.*no such file"),
        ("path,label\n", {}, "lists no images"),
    ],
)
def test_what_is_ambiguous_names_the_cause(pack, manifest, text, options, message):
    with pytest.raises(InputError, match=message):
        pack(manifest(text), **options)


def test_bad_rows_are_reported_and_none_reaches_outside(pack, manifest, tmp_path):
    write_image(tmp_path / "private.png", 99)
    packed = pack(manifest(f"{CLEAN}../private.png,cat\n{tmp_path}/private.png,cat\nimg/e.png,cat\nimg/a.png,\n"))
    assert levels(packed) == [0, 1, 2, 3]
    assert skipped(packed) == {
        "../private.png": "it lies outside the data set's folder (list.csv, line 6)",
        f"{tmp_path}/private.png": "it lies outside the data set's folder (list.csv, line 7)",
        "img/e.png": "there is no such file (list.csv, line 8)",
        "img/a.png": "it has no label (list.csv, line 9)",
    }


def test_choosing_among_manifests(pack, manifest, data, tmp_path):
    manifest(CLEAN, "one.csv")
    manifest(lines("{},{}", "abab"), "two.csv")
    archive = shutil.make_archive(tmp_path / "upload", "tar", tmp_path, "data")
    with pytest.raises(InputError, match="several manifests"):
        pack(archive)
    assert list(pack(archive, manifest="two.csv").info.classes) == ["a", "b"]


def test_a_list_for_each_side(pack, manifest, data):
    rows = lines("{} {}").splitlines(keepends=True)
    manifest("".join(rows[:2]), "vallist.txt")
    manifest("".join(rows[2:]), "trainlist.txt")
    assert [side.tolist() for side in pack(data).split(0.2, 0.1, 0)] == [[2, 3], [0, 1], []]


def test_a_table_of_credits_does_not_replace_class_folders(pack, data):
    write_classes(data, each=1)
    (data / "credits.csv").write_text("file,photographer\ncat/0.png,A\ndog/0.png,B\n")
    packed = pack(data)
    assert list(packed.info.classes) == ["cat", "dog"]
    assert packed.info.origin.startswith("Labels from the class folders")


def test_spoken_digits_by_speaker(pack):
    folder = real_data("spoken-digits")
    packed = pack(folder, group_by="speaker", audio={"features": "raw", "seconds": 0.2})
    speakers = [packed.source(index).split("_")[1] for index in range(packed.info.samples)]
    assert [len({speakers[index] for index in side}) for side in packed.split(0.2, 0.1, 0)] == [4, 1, 1]
    assert "puts one speaker on several sides, so a new split is drawn" in warnings(packed)
