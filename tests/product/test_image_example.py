"""The image example trains on a user's own .npz, and says what is wrong with a bad one."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "07_images.py")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the example on mine.npz, made of these arrays if any, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "mine.npz"])
    plt.switch_backend("agg")

    def run(**arrays):
        if arrays:
            np.savez("mine.npz", **arrays)
        return runpy.run_path(EXAMPLE, run_name="__main__")

    yield run
    plt.close("all")


def images(pixel=()):
    """Noise, with a bright top row where the label is 1. One test image has the wrong label."""
    x = np.random.default_rng(0).integers(100, size=(60, 5, 6, *pixel), dtype=np.uint8)
    y = np.arange(60) % 2
    x[y == 1, 0] = 255
    y[43] = 0
    return {"train_x": x[:40], "train_y": y[:40], "test_x": x[40:], "test_y": y[40:]}


@pytest.mark.parametrize(
    ("pixel", "as_images", "as_labels"),
    [
        ((3,), np.asarray, lambda y: y.reshape(1, -1)),
        ((), lambda x: np.asfortranarray(x / 255, np.float32), lambda y: y == 1),
        ((), lambda x: x > 127, lambda y: y.reshape(-1, 1).astype(float)),
        ((4,), lambda x: x.astype(">u2") * 257, list),
    ],
    ids=["colour", "grey floats", "black and white", "16 bits with alpha"],
)
def test_it_learns_the_users_images(run, capsys, pixel, as_images, as_labels):
    arrays = images(pixel).items()
    found = run(**{key: (as_images if "_x" in key else as_labels)(each) for key, each in arrays})
    assert "Train accuracy: 100.00%\nTest accuracy: 95.00%" in capsys.readouterr().out
    assert list(found["wrong"]) == [3]
    assert found["weights"][0].min() > found["weights"][1:].max()
    assert plt.imread("out/07_images.png").std() > 0


def test_bright_images_train_though_the_courses_rate_is_too_high(run, capsys):
    arrays = images()
    with pytest.warns(RuntimeWarning, match="diverging"):
        run(**{key: each / 255 + 20 if "_x" in key else each for key, each in arrays.items()})
    assert "Train accuracy: 100.00%\nTest accuracy: 95.00%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("test_y", None, "it has no test_y"),
        ("train_x", np.zeros((40, 30)), r"train_x has shape \(40, 30\)"),
        ("train_x", np.zeros((40, 3, 5, 6)), r"train_x has shape \(40, 3, 5, 6\)"),
        ("test_x", np.zeros((0, 5, 6)), r"test_x has shape \(0, 5, 6\)"),
        ("test_x", np.zeros((20, 6, 5)), r"test_x is \(20, 6, 5"),
        ("test_x", np.full((20, 5, 6), np.nan), "test_x holds something other than finite"),
        ("train_y", np.zeros(39), r"40 images, and train_y has shape \(39,\)"),
        ("train_y", np.arange(40), "train_y holds labels other than 0 and 1"),
        ("train_y", ["cat"] * 40, "train_y holds something other than finite numbers"),
        ("train_y", np.zeros(40, object), "allow_pickle=False"),
    ],
)
def test_a_bad_array_is_named(run, key, value, cause):
    arrays = {name: each for name, each in (images() | {key: value}).items() if each is not None}
    with pytest.raises(SystemExit, match=f"(?s){cause}.*train_x=.*train_y=.*test_x=.*test_y="):
        run(**arrays)


@pytest.mark.parametrize("content", [None, b"", b"1,2,3\n", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_npz_is_refused(run, content):
    if content is not None:
        Path("mine.npz").write_bytes(content)
    with pytest.raises(SystemExit, match=r"(?s)Cannot use mine\.npz.*np\.savez"):
        run()
