import numpy as np
import pytest
from scipy import io, signal

from edge_anc.controllers.sizing import list_sizings
from edge_anc.errors import InputError
from edge_anc.rig import load_rig
from edge_anc.rig.stored import restore_rig, store_rig
from tests.rigs import write_project

TAPS = np.random.default_rng(0).normal(0, 0.05, (3, 200))
TWO_SPEAKERS = {"secondary": ["S.npy", "S.npy"]}


def load_bank_rig(directory, variables, bank=None, controller=None, **tables):
    io.savemat(directory / "W.mat", variables)
    settings = {"kind": "sfanc"} | (controller or {})
    return load_rig(write_project(directory, bank=bank or {"file": "W.mat"}, controller=settings, **tables))


def test_each_loudspeaker_has_a_table_and_the_package_stores_them(tmp_path):
    bank = {"file": ["W.mat:left", "W.mat:right"], "negate": True}
    rig = load_bank_rig(tmp_path, {"left": TAPS, "right": 2 * TAPS[:, :50]}, bank, paths=TWO_SPEAKERS)
    expected = -np.stack([TAPS, 2 * TAPS * (np.arange(200) < 50)], axis=1)
    assert np.array_equal(rig.user_bank.taps, expected)
    assert np.array_equal(restore_rig(store_rig(rig)).user_bank.taps, expected)
    assert "W.mat" in rig.input_hashes


@pytest.mark.parametrize("rate", [8000, 44100])
def test_another_rate_keeps_the_gain_and_the_delay(tmp_path, rate):
    taps = signal.firwin(rate // 100 | 1, [300, 1500], pass_zero=False, fs=rate)
    bank = load_bank_rig(tmp_path, {"W": taps, "fs": rate}).user_bank
    frequencies_hz = np.arange(0, 3000, 50)
    expected = signal.freqz(taps, 1, frequencies_hz, fs=rate)[1]
    np.testing.assert_allclose(signal.freqz(bank.taps[0, 0], 1, frequencies_hz, fs=16000)[1], expected, atol=2e-3)
    assert bank.warnings == ()


def test_resampling_that_changes_a_filter_is_reported(tmp_path):
    (warning,) = load_bank_rig(tmp_path, {"W": 0.9 ** np.arange(64), "fs": 8000}).user_bank.warnings
    assert warning.startswith("Resampling W.mat from 8,000 to 16,000 Hz changes filter 1")


@pytest.mark.parametrize(("tap_count", "expected"), [(1500, {4096, 2048, 1500}), (5000, {5000})])
def test_sizing_never_shortens_the_bank(tmp_path, tap_count, expected):
    rig = load_bank_rig(tmp_path, {"W": np.resize(TAPS, (2, tap_count))}, controller={"taps": None})
    assert {sizing.tap_count for sizing in list_sizings(rig)} == expected


def test_trailing_zeros_do_not_count_as_taps(tmp_path):
    assert load_bank_rig(tmp_path, {"W": np.pad(TAPS, ((0, 0), (0, 800)))}).user_bank.tap_count == 200


@pytest.mark.parametrize(
    ("variables", "tables", "message"),
    [
        (
            {"W": TAPS},
            {"controller": {"taps": 128}},
            "200 taps at 16,000 Hz, and taps is 128. They are never truncated",
        ),
        ({"W": np.resize(TAPS, (2, 20000))}, {"controller": {"taps": None}}, "the limit is 16,384"),
        ({"W": TAPS}, {"controller": {"kind": "fixed"}}, r'\[bank\] needs kind = "sfanc"'),
        ({"W": TAPS}, {"paths": TWO_SPEAKERS}, r'file = \["filters.mat:W1", "filters.mat:W2"\]'),
        (
            {"a": TAPS, "b": TAPS[:2]},
            {"paths": TWO_SPEAKERS, "bank": {"file": ["W.mat:a", "W.mat:b"]}},
            "different numbers of filters: 3 in",
        ),
        ({"W": 1e6 * TAPS}, {}, "Scale them so that 1.0 passes the input unchanged"),
        ({"W": TAPS}, {"bank": {"file": "W.mat", "negated": True}}, "Did you mean negate"),
    ],
)
def test_a_bank_that_does_not_suit_the_project_is_rejected(tmp_path, variables, tables, message):
    with pytest.raises(InputError, match=message):
        load_bank_rig(tmp_path, variables, **tables)


@pytest.mark.parametrize("row", [0, 1, 2])
@pytest.mark.parametrize("column", [0, 1, 2, 199])
def test_a_spreadsheet_error_never_drops_a_filter(tmp_path, row, column):
    cells = TAPS.astype(str)
    cells[row, column] = "#DIV/0!"
    np.savetxt(tmp_path / "W.csv", cells, "%s", ",")
    with pytest.raises(InputError, match=f"W.csv, line {row + 1}"):
        load_bank_rig(tmp_path, {}, {"file": "W.csv"})
