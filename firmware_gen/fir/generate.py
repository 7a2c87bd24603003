"""Assembles the FIR's C sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firmware_gen.dsp import read_dsp_header
from firmware_gen.dsp.block import ParameterBlock, read_settings
from firmware_gen.errors import GenerateError
from firmware_gen.fir.bank import check_bank, quantize_bank
from firmware_gen.fir.cost import choose_layout, count_slots
from firmware_gen.fir.schedule import build_schedule
from firmware_gen.fir.transform import compute_twiddles
from firmware_gen.sources import Sources, check_name, read_sources, rename_prefix, render_template

MAX_SAMPLE_RATE = 1_000_000
_C_DIRECTORY = Path(__file__).with_name("c")
_FADE_S = 0.008
_MIN_FADE_SAMPLES = 128


@dataclass(frozen=True)
class Engine:
    """A FIR's sources, and its bank both as the elements of a C initialiser and as bytes."""

    sources: Sources
    bank_initializer: str
    bank_bytes: bytes


def generate_fir(
    bank: ArrayLike, name: str, sample_rate: int, loadable: bool = False, labels: Sequence[str] | None = None
) -> Sources:
    """Return the sources of NAME.h for `bank`, float taps indexed [filter][output][tap], at `sample_rate` Hz.

    `loadable` adds NAME_load, which quantises further filters on the device. `labels` name the filters in comments.
    """
    return _render_sources(name, _compute_template_values(bank, sample_rate, loadable, labels), defines_bank=True)


def generate_fir_engine(bank: ArrayLike, name: str, sample_rate: int, *, loadable: bool, crossfades: bool) -> Engine:
    """Return the sources of generate_fir without NAME_bank, and that array for the caller to store.

    With `crossfades`, even a bank of one filter can crossfade. NAME_bank.h still states the filters' format.
    """
    values = _compute_template_values(bank, sample_rate, loadable, None, crossfades)
    initializer = render_template(_C_DIRECTORY / "fir_filters.inc.j2", **values)
    return Engine(_render_sources(name, values, defines_bank=False), initializer, values["bank"].to_bytes())


def _compute_template_values(
    bank: ArrayLike, sample_rate: int, loadable: bool, labels: Sequence[str] | None, crossfades: bool = False
) -> dict[str, Any]:
    taps = check_bank(bank)
    filter_count, output_count, tap_count = taps.shape
    if not (isinstance(sample_rate, Real) and 1 <= sample_rate <= MAX_SAMPLE_RATE and sample_rate % 1 == 0):
        raise GenerateError(f"sample_rate is {sample_rate}; expected an integer from 1 to {MAX_SAMPLE_RATE:,} Hz.")
    if labels is not None and len(labels) != filter_count:
        raise GenerateError(f"labels has {len(labels)} entries; expected {filter_count}, one for each filter.")

    layout = choose_layout(tap_count, output_count)
    quantized = quantize_bank(taps, layout)
    return {
        "labels": labels,
        "layout": layout,
        "bank": quantized,
        "sample_rate": int(sample_rate),
        "filter_count": filter_count,
        "output_count": output_count,
        "loadable": loadable,
        "slot_count": count_slots(filter_count, loadable or crossfades),
        "fade_samples": max(_MIN_FADE_SAMPLES, 1 << round(np.log2(max(1, _FADE_S * sample_rate)))),
        "jobs": build_schedule(layout, output_count),
        "twiddles": compute_twiddles(layout.period) if layout.levels else (),
    }


def _render_sources(name: str, values: dict[str, Any], *, defines_bank: bool) -> Sources:
    values = values | {"defines_bank": defines_bank}
    sources = read_sources(_C_DIRECTORY)
    if not values["loadable"]:
        del sources["fir_load.c"]
    sources |= {
        file: render_template(_C_DIRECTORY / f"{file}.j2", **values) for file in ("fir_config.h", "fir_tables.c")
    }
    # Rendered with the final prefix, because rename() would also rewrite the labels.
    header = render_template(_C_DIRECTORY / "fir_bank.h.j2", name=name, **values)
    return rename_prefix(sources, "fir", name) | {f"{name}_bank.h": header} | read_dsp_header()


def export_bank(bank: ArrayLike, name: str, sample_rate: int, labels: Sequence[str] | None = None) -> Sources:
    """Return `bank`, [filter][output][tap], as a saturating int16 FIR with the controller's interface in NAME.h.

    The parameters are those of generate_fir.
    """
    check_name(name)
    values = _compute_template_values(bank, sample_rate, True, labels)
    engine = _render_sources(f"{name}_fir", values, defines_bank=True)
    interface = read_sources(_C_DIRECTORY / "plain") | _make_block(values).generate_sources()
    return engine | rename_prefix(interface, "anc", name)


def export_parameters(bank: ArrayLike, sample_rate: int) -> ParameterBlock:
    """Return `bank` as a block that NAME_load_parameters of any export_bank with the same sizes accepts."""
    return _make_block(_compute_template_values(bank, sample_rate, True, None))


def _make_block(values: dict[str, Any]) -> ParameterBlock:
    config = {"fir_config.h": render_template(_C_DIRECTORY / "fir_config.h.j2", **values)}
    return ParameterBlock(values["bank"].to_bytes(), read_settings(rename_prefix(config, "fir", "anc_fir")))
