"""Files of an earlier saved format are brought up to date, and a saved name belongs to one class."""

import json
import zipfile

import numpy as np
import pytest

import oscjax
from oscjax.core.records import SAVEABLE, Record, kind_of
from oscjax.io import archive, migrations
from oscjax.io.migrations import SavedRecord, renaming


class Coil(Record):
    stiffness: float
    parts: tuple


COIL = kind_of(Coil)


def with_stiffness(record):
    return SavedRecord(record.kind, {"stiffness": 1 / record.fields["compliance"], "parts": record.fields["parts"]})


@pytest.fixture
def load_version(monkeypatch, tmp_path):
    """Loads a file in a history where version 2 renamed a class and a field, and version 3 inverted that field."""
    history = {2: {"Spring": renaming(COIL, give="compliance")}, 3: {COIL: with_stiffness}}
    monkeypatch.setattr(migrations, "MIGRATIONS", history)
    monkeypatch.setattr(migrations, "VERSION", 3)
    monkeypatch.setattr(archive, "VERSION", 3)

    def load(version, content):
        with zipfile.ZipFile(tmp_path / "old.oscjax", "w") as file:
            file.writestr("manifest.json", json.dumps({"format": "oscjax", "version": version, "content": content}))
        return oscjax.load(tmp_path / "old.oscjax")

    return load


def saved(kind, *parts, **fields):
    return {"kind": kind, "fields": {**fields, "parts": {"tuple": list(parts)}}}


@pytest.mark.parametrize(
    ("version", "kind", "field", "values"),
    [(1, "Spring", "give", (0.25, 0.5)), (2, COIL, "compliance", (0.25, 0.5)), (3, COIL, "stiffness", (4, 2))],
)
def test_a_file_takes_the_steps_after_its_version_in_nested_records_too(load_version, version, kind, field, values):
    outer, inner = values
    coil = load_version(version, saved(kind, saved(kind, **{field: inner}), **{field: outer}))
    assert isinstance(coil, Coil) and coil.stiffness == 4
    assert isinstance(coil.parts[0], Coil) and coil.parts[0].stiffness == 2


def test_an_old_name_in_a_new_file_is_not_migrated(load_version):
    with pytest.raises(ValueError, match="Spring, which is not known"):
        load_version(3, saved("Spring", give=0.25))


def test_the_versions_have_no_gap_and_a_file_is_saved_in_the_last(tmp_path):
    assert list(migrations.MIGRATIONS) == list(range(2, migrations.VERSION + 1))
    oscjax.save(tmp_path / "new.oscjax", np.ones(1))
    with zipfile.ZipFile(tmp_path / "new.oscjax") as file:
        assert json.loads(file.read("manifest.json"))["version"] == migrations.VERSION


def define_twin(module):
    return type("Twin", (Record,), {"__module__": module})


@pytest.fixture
def without_twins():
    yield
    for kind in [kind for kind in SAVEABLE if kind.endswith("Twin")]:
        del SAVEABLE[kind]


def test_two_classes_of_one_saved_name_are_an_error(without_twins):
    first = define_twin("oscjax.here")
    with pytest.raises(ValueError, match="oscjax.there and oscjax.here both define .* Twin"):
        define_twin("oscjax.there")
    assert SAVEABLE["Twin"] is first


def test_a_class_may_be_defined_again_and_a_user_may_reuse_a_name(without_twins):
    define_twin("oscjax.here")
    again = define_twin("oscjax.here")
    users = define_twin("lab")
    assert SAVEABLE["Twin"] is again and SAVEABLE["lab.Twin"] is users
