"""The exported bank through its public interface."""

import ctypes
import re
import subprocess

import numpy as np
import pytest

from firmware_gen.errors import GenerateError
from firmware_gen.fir import export_bank, export_parameters
from firmware_gen.sources import merge_sources, write_sources
from firmware_gen.toolchain import WARNINGS, allocate_state, load_host_library
from tests.firmware_gen.fir.harness import HostFir, convolve, generate_bank, generate_noise
from tests.tools import require_program

CPP = """
#include "left.h"
#include "right.h"
static left_t left;
static right_t right;
int main() {
    const int16_t x = 1000;
    int16_t a[LEFT_SPEAKERS], b[RIGHT_SPEAKERS];
    left_init(&left), right_init(&right);
    left_process(&left, &x, nullptr, a), right_process(&right, &x, nullptr, b);
    return a[0] != 500 || b[1] != -250 || LEFT_SAMPLE_RATE_HZ != 8000;
}
"""


def test_the_plain_interface_rounds_saturates_and_switches():
    bank = 2 * generate_bank(2, 2, 600)
    library = load_host_library(export_bank(bank, "anc", 16000), state=("anc.h", "anc_t"))
    state = allocate_state(library)
    x = generate_noise(3000, -12).astype(np.int16)
    drive = np.zeros((len(x), 2), np.int16)
    library.anc_init(state.ctypes)
    for index, active in ((-1, 0), (1, 1), (2, 1)):
        library.anc_set_filter(state.ctypes, index)
        library.anc_background(state.ctypes)
        library.anc_process_block(state.ctypes, x.ctypes, None, drive.ctypes, ctypes.c_size_t(len(x)))
        assert library.anc_active_filter(state.ctypes) == active
        expected = convolve(x, bank[active]).clip(-32768, 32767)[:, 600:]
        assert expected.min() == -32768
        assert np.abs(drive.T[:, 600:] - expected).max() < 12
        assert abs(np.mean(drive.T[:, 600:] - expected)) < 0.2


def test_the_plain_interface_loads_taps_and_parameter_blocks():
    bank, other = generate_bank(2, 2, 600)[:1], generate_bank(2, 2, 600)[1:]
    library = load_host_library(export_bank(bank, "anc", 16000), state=("anc.h", "anc_t"))
    for function in (library.anc_load_taps, library.anc_load_parameters, library.anc_uses_parameters):
        function.restype = ctypes.c_bool
    state, buffer, x = allocate_state(library), np.zeros(4096, np.uint64), generate_noise(3000, -24).astype(np.int16)

    def compute_error(taps):
        drive = np.zeros((len(x), 2), np.int16)
        library.anc_process_block(state.ctypes, x.ctypes, None, drive.ctypes, ctypes.c_size_t(len(x)))
        return np.abs(drive.T - convolve(x, taps))[:, 600:].max()

    def load_block(block):
        return library.anc_load_parameters(state.ctypes, block.ctypes, ctypes.c_size_t(len(block)))

    def load_taps(taps):
        fixed = np.rint(taps * 2**24).astype(np.int32)
        return library.anc_load_taps(state.ctypes, buffer.ctypes, fixed.ctypes, ctypes.c_size_t(taps.shape[-1]))

    library.anc_init(state.ctypes)
    block, other_rate = (np.frombuffer(export_parameters(other, rate).to_bytes(), np.uint8) for rate in (16000, 15000))
    assert not load_block(other_rate)
    assert not load_taps(np.ones((2, 601)))
    assert compute_error(bank[0]) < 4
    assert load_block(block)
    assert compute_error(other[0]) < 4
    assert library.anc_uses_parameters(state.ctypes, block.ctypes)
    assert load_taps(-bank[0, :, :400])
    assert not load_taps(bank[0])
    assert compute_error(-bank[0, :, :400]) < 4
    assert library.anc_active_filter(state.ctypes) == -1


@pytest.mark.parametrize(("cc", "cxx"), [("gcc", "g++"), ("clang", "clang++")])
def test_two_banks_link_into_one_cpp_program(cc, cxx, tmp_path):
    left = export_bank([[[0.5, 1]]], "left", 8000)
    right = export_bank(np.full((2, 2, 3000), -0.25), "right", 48000, labels=["*/ int x; /*", "ends in \\"])
    sources = merge_sources([left, right, {"main.cpp": CPP}])
    write_sources(sources, tmp_path)
    units = [name for name in sources if name.endswith(".c")]
    subprocess.run([require_program(cc), "-std=c99", *WARNINGS, "-c", *units], cwd=tmp_path, check=True)
    objects = [unit.replace(".c", ".o") for unit in units]
    subprocess.run([require_program(cxx), "-std=c++11", *WARNINGS, "main.cpp", *objects], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


def test_the_taps_can_be_read_back_as_the_header_describes():
    bank = generate_bank(1, 1, 640)
    text = export_bank(bank, "anc", 22050, labels=["fir_hum"])["anc_fir_bank.h"]
    assert "22050 Hz" in text
    assert "Filter 0: fir_hum" in text
    tap_bits, value_bits = map(int, re.findall(r"/ 2\^(\d+)", text))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)

    def parse_members(name):
        matches = re.findall(rf"\.(?:near_)?{name} = (\{{[^}}]*|\d+)", text)
        return [np.array(re.findall(r"-?\d+", body), float) for body in matches]

    (gains,) = parse_members("gains")
    head = np.concatenate(
        [taps * weight for taps, weight in zip(parse_members("taps"), parse_members("weight"), strict=True)]
    )
    assert np.allclose(head[:128] * gains[0] / 2**tap_bits, bank[0, 0, :128], atol=2e-5)

    values = parse_members("spectra")[0].view(complex).reshape(64, 8) * gains[1] / 2**value_bits
    reversed_digits = np.array([int(np.base_repr(b, 4).zfill(3)[::-1], 4) for b in range(64)])
    basis = np.exp(2j * np.pi * np.outer(reversed_digits + 0.25, np.arange(64)) / 64)
    assert np.allclose(values, basis @ bank[0, 0, 128:].reshape(8, 64).T, atol=5e-5)


def test_the_fade_lasts_about_as_long_at_48_khz():
    out = HostFir([[[1.0]], [[-1.0]]], sample_rate=48000).process(np.full(1000, 10_000), np.arange(1000) > 9)[0]
    assert 0.008 < np.mean(np.abs(out) < 9999) * 1000 / 48000 < 0.012


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bank": np.ones((2, 3))}, r"float64 of shape \(2, 3\); expected real numbers"),
        ({"bank": np.ones((1, 1, 3), complex)}, "complex128"),
        ({"bank": np.ones((1, 1, 0))}, "has 0 taps in a filter; expected 1 to 65,536"),
        ({"bank": np.broadcast_to(1.0, (1, 1, 10**10))}, "Shorten the filters"),
        ({"bank": np.ones((1, 5, 3))}, "5 outputs"),
        ({"bank": np.ones((257, 1, 3))}, "257 filters"),
        ({"bank": np.broadcast_to(1.0, (65, 4, 16384))}, "4,259,840 taps in all"),
        ({"bank": [[[0, np.nan]]]}, "Tap 1 of filter 0, output 0, is nan"),
        ({"bank": [[[1]], [[-4e4]]]}, "Tap 0 of filter 1, output 0, is -40000"),
        ({"bank": np.full((1, 1, 65_536), 32768)}, "a gain that overflows"),
        ({"sample_rate": 0}, "sample_rate is 0"),
        ({"sample_rate": 8000.5}, "expected an integer"),
        ({"labels": ["a", "b"]}, "labels has 2 entries; expected 1"),
        ({"name": "9"}, "cannot prefix"),
    ],
)
def test_bad_input_is_rejected(changes, message):
    with pytest.raises(GenerateError, match=message):
        export_bank(**{"bank": [[[1.0]]], "name": "anc", "sample_rate": 16000} | changes)
