import io
import json
import os
import zipfile
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import oscjax

SAVED = Path(__file__).parent / "saved"
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
ARRAYS = arrays(st.sampled_from(["f4", "f8", "i8", "?", "c16"]), array_shapes(min_dims=0, min_side=0))
NESTS = st.recursive(
    LEAVES | ARRAYS, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text(), x), max_leaves=8
)
JSON = st.recursive(LEAVES, lambda x: st.lists(x) | st.dictionaries(st.sampled_from(["array", "kind", "dict"]), x))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "file.oscjax"


def rewrite(path, change, members=()):
    """The saved model with its manifest changed in place by `change`, and some members replaced."""
    with zipfile.ZipFile(SAVED / "Model.oscjax") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()} | dict(members)
    change(manifest := json.loads(parts["manifest.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


@given(NESTS)
def test_any_nest_comes_back_as_it_went(path, nest):
    oscjax.save(path, nest)
    back = oscjax.load(path)
    assert jax.tree.structure(back) == jax.tree.structure(nest)
    for found, expected in zip(jax.tree.leaves(back), jax.tree.leaves(nest), strict=True):
        assert type(found) is type(expected)
        np.testing.assert_array_equal(found, expected, strict=True)


def test_every_kind_of_result_has_a_saved_file_and_all_of_them_open():
    public = [getattr(oscjax, name) for name in oscjax.__all__]
    results = [kind for kind in public if isinstance(kind, type) and issubclass(kind, oscjax.Result)]
    kinds = {kind for kind in results if not any(kind in other.__bases__ for other in results)}
    opened = [oscjax.load(file) for file in SAVED.rglob("*.oscjax")]
    assert kinds <= set(map(type, opened))
    assert all(result.summary() for result in opened if isinstance(result, oscjax.Result))


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("windows", (2.5,), np.cos(25)),
        ("corrected", (0.4,), np.cos(0.8)),
        ("field", (0.3, 0.5), np.sin(0.3 * np.pi) * np.exp(-0.05 * np.pi**2)),
    ],
)
def test_saved_networks_give_their_values(name, point, expected):
    solution = oscjax.load(SAVED / "version_2" / f"PinnSolution_{name}.oscjax")
    assert solution(*point) == pytest.approx(expected, abs=3 * solution.error + 1e-12)


def test_the_saved_model_gives_its_values():
    model = oscjax.load(SAVED / "Model.oscjax")  # Its weights are set to give 2 sin(3 (t - 1) + k) + 1.
    assert model(t=0.5, k=0.25) == pytest.approx(2 * np.sin(-1.25) + 1, abs=1e-13)


@settings(max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_a_damaged_file_is_refused_or_reads_the_same(path, place, flip, cut):
    content = bytearray((SAVED / "Model.oscjax").read_bytes())
    content[at := int(place * len(content))] ^= flip
    path.write_bytes(content[:at] if cut else content)
    try:
        model = oscjax.load(path)
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        np.testing.assert_equal(jax.tree.flatten(model), jax.tree.flatten(oscjax.load(SAVED / "Model.oscjax")))


@settings(max_examples=100)
@given(st.sampled_from(["inputs", "network", "weights", "bounds", "other"]), JSON)
def test_a_strange_manifest_raises_nothing_but_value_errors(path, field, value):
    rewrite(path, lambda manifest: manifest["content"]["fields"].update({field: value}))
    try:
        assert isinstance(oscjax.load(path), oscjax.Model)
    except ValueError as error:
        assert str(path) in str(error)


def test_a_newer_file_says_to_upgrade(path):
    rewrite(path, lambda manifest: manifest.update(version=999))
    with pytest.raises(ValueError, match="newer oscjax"):
        oscjax.load(path)


def test_loading_runs_no_code(path, tmp_path):
    class Pickled:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(stream := io.BytesIO(), np.array([Pickled()]))
    rewrite(path, lambda manifest: None, {"0.npy": stream.getvalue()})
    with pytest.raises(ValueError, match="damaged"):
        oscjax.load(path)
    rewrite(path, lambda manifest: manifest.update(content={"kind": "os.mkdir", "fields": {"path": f"{tmp_path}/ran"}}))
    with pytest.raises(ValueError, match="not known"):
        oscjax.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_users_own_module_is_passed_to_load(path):
    model = oscjax.Model.of(nn.Dense(1), {"x": (0, 1)})
    oscjax.save(path, model)
    with pytest.raises(ValueError, match="network="):
        oscjax.load(path)
    assert oscjax.load(path, network=nn.Dense(1))(0.2) == model(0.2)


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    oscjax.save(tmp_path / "kept", [1])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*kept"):
        oscjax.save(tmp_path / "kept", [2])
    assert oscjax.load(tmp_path / "kept") == [1]
    assert os.listdir(tmp_path) == ["kept"]
