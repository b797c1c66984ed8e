"""A database of release 0.1.0 keeps every value through its upgrade, on SQLite and on PostgreSQL."""

import json
import shutil
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, select

from cnntune import migrations
from cnntune.migrations.upgrade import upgrade
from cnntune.models.database import Database
from tests.service.conftest import api_on
from tests.stored.test_old_homes import holds


def rows_of(engine):
    tables = MetaData()
    tables.reflect(engine, only=lambda name, _: name != "alembic_version")
    with engine.connect() as connection:
        return {
            table: [dict(row) for row in connection.execute(select(table).order_by(*table.primary_key)).mappings()]
            for table in tables.sorted_tables
        }


def copy_to(database, rows):
    config = Config()
    config.set_main_option("script_location", str(Path(migrations.__file__).parent))
    with database.write() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0001")
        for table, values in rows.items():
            for row in values:
                session.execute(table.insert().values({key: row[key] for key in row if row[key] is not None}))


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_an_upgrade_loses_nothing(kind, tmp_path, request):
    shutil.unpack_archive(Path(__file__).with_name("home-0.1.0.tar.gz"), tmp_path)
    url = f"sqlite:///{tmp_path}/cnntune.db"
    before = rows_of(create_engine(url))
    if kind == "postgresql":
        copy_to(Database(url := request.getfixturevalue("postgres").new_database()), before)
    database = Database(url)
    assert upgrade(database)
    after = {table.name: rows for table, rows in rows_of(database.engine).items()}
    for table, rows in before.items():
        assert holds(after[table.name], [{key: row[key] for key in row if key != "test"} for row in rows]), table.name

    with api_on(tmp_path, database_url=url) as api:
        finished, paused = json.loads((tmp_path / "searches.json").read_text())
        assert finished["test"]["confusion_matrix"]
        for record in (finished, paused):
            path = f"/v1/searches/{record['id']}"
            assert holds({**api.get(path).json(), "trials": api.get(f"{path}/trials").json()["items"]}, record)
        [dataset] = api.get("/v1/datasets").json()["items"]
        assert (dataset["id"], dataset["names"]) == (finished["dataset_id"], ["shades"])
        assert api.post("/v1/datasets?source=shades").json() == {**dataset, "skipped": []}
        assert api.get("/v1/datasets/shades/samples/0/picture").is_success
        assert api.get(f"/v1/searches/{finished['id']}/model").is_success
        again = api.post("/v1/datasets", params={"source": dataset["content"], "wait": False, "view": True}).json()
        assert again["id"] != dataset["id"], "the same files are read by today's rules"


def test_each_view_of_0_2_0_goes_to_the_data_set_that_it_was_made_of(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("home-0.2.0.tar.gz"), tmp_path)
    engine = create_engine(url := f"sqlite:///{tmp_path}/cnntune.db")
    table, [sample, *_] = next(each for each in rows_of(engine).items() if each[0].name == "datasets")
    made = {
        "refused": ({"color": "rgb"}, True, "failed"),
        "grey": ({"color": "grayscale"}, True, "ready"),
        "colour": ({"color": "rgb"}, True, "ready"),
        "view": ({"color": "rgb", "image_size": [9, 9]}, False, "ready"),
    }
    with engine.begin() as connection:
        for age, (name, (options, listed, state)) in enumerate(made.items()):
            values = {"id": name, "content": "same", "options": options, "listed": listed, "state": state}
            connection.execute(table.insert().values(sample | values | {"created_at": age}))
    assert upgrade(Database(url))
    [rows] = (rows for table, rows in rows_of(create_engine(url)).items() if table.name == "datasets")
    assert {row["id"]: row["owner_id"] for row in rows if row["id"] in made} == dict.fromkeys(made) | {"view": "colour"}
