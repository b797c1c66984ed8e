import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.real_data import ROOT
from tests.scripted import scripted_spec
from tests.servers import environment

FOLDERS = ("api", "cli", "client", "dataset", "migrations", "models", "runtime", "spec", "worker")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as pip would."""
    out = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-P", "-m", "hatchling", "build", "--directory", str(out), "--target"]
    subprocess.run([*build, "sdist"], cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(out.glob("*.tar.gz")), out)
    subprocess.run([*build, "wheel"], cwd=next(out.glob("cnntune-*/")), check=True, capture_output=True)
    with zipfile.ZipFile(next(out.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_file_under_one_package(wheel):
    sources = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file())
    expected = {f"cnntune/{path.relative_to(ROOT)}" for path in sources if "__pycache__" not in path.parts}
    expected |= {"cnntune/__init__.py", "cnntune/__main__.py", "cnntune/py.typed"}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_base_install_is_the_sdk_alone(wheel):
    metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    base = {
        re.split(r"[ <>=]", line)[1]
        for line in metadata.splitlines()
        if "Requires-Dist" in line and "extra" not in line
    }
    assert base == {"chardet", "httpcore", "httpx", "pydantic", "pyyaml", "rich", "typer"}


def test_the_wheel_runs_a_search_beside_the_users_own_modules(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    (tmp_path / "models.py").write_text("raise SystemExit('this module is not for cnntune')")
    code = (
        "import cnntune\n"
        "with cnntune.Client.local(workers=1) as client:\n"
        f"    print(cnntune.__file__, client.submit({scripted_spec()}).wait(60).state)"
    )
    env = environment(scripted=True)
    env["PYTHONPATH"] = f"{tmp_path / 'site'}:{env['PYTHONPATH']}"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
    assert output.split() == [str(tmp_path / "site" / "cnntune" / "__init__.py"), "completed"]


def test_the_lock_pins_every_dependency_and_names_no_host():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    declared = [*project["project"]["dependencies"], *project["dependency-groups"]["dev"]]
    declared += [requirement for name in ("server", "worker", "postgres", "s3") for requirement in extras[name]]
    lock = (ROOT / "requirements.lock").read_text()
    names = {re.match(r"[\w-]+", requirement)[0] for requirement in declared}
    assert names - {"cnntune"} <= set(re.findall(r"^([\w-]+)==", lock, re.MULTILINE))
    assert "://" not in lock
