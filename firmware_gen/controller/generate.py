"""Assembles a controller's C sources."""

import zlib
from dataclasses import replace
from functools import lru_cache

import numpy as np

from firmware_gen.controller.adaptation.spec import compute_adaptation_constants
from firmware_gen.controller.constants import Constants, round_to_int64
from firmware_gen.controller.descriptor import generate_descriptor
from firmware_gen.controller.parameters import pack_parameters
from firmware_gen.controller.plugin import C_DIRECTORY
from firmware_gen.controller.protection.limiter import design_limiter
from firmware_gen.controller.protection.spec import compute_protection_constants
from firmware_gen.controller.spec import ControllerSpec, compute_dc_block_step
from firmware_gen.dsp import generate_fft, read_dsp_header, read_mailbox_sources
from firmware_gen.dsp.block import ParameterBlock, read_settings
from firmware_gen.fir import generate_fir_engine
from firmware_gen.link import read_remote_sources
from firmware_gen.sources import Sources, check_name, merge_sources, read_sources, rename_prefix, render_template


def generate_controller(spec: ControllerSpec) -> Sources:
    """Return the sources of NAME.h, where NAME is `spec.name`, with only the components that `spec` uses."""
    return rename_prefix(_assemble_controller(spec)[0], "anc", check_name(spec.name)) | generate_descriptor(spec)


def generate_parameters(spec: ControllerSpec) -> ParameterBlock:
    """Return the parameter block of `spec`, which has the same bytes as NAME_parameters in its sources."""
    return _assemble_controller(spec)[1]


@lru_cache(maxsize=1)
def _assemble_controller(spec: ControllerSpec) -> tuple[Sources, ParameterBlock]:
    adapts = spec.adaptation is not None
    # The canceller is fed the previous sample's loudspeaker output, so its taps start at the model's tap 1.
    feedback_taps = None if spec.feedback is None else spec.feedback[:, 1:]
    plugins = [plugin for plugin in (spec.selector, spec.corrector) if plugin]
    constants = [_compute_output_constants(spec), *(Constants({}, plugin.compute_parameters()) for plugin in plugins)]
    parts = [
        read_dsp_header(),
        _read_modules("telemetry", "telemetry"),
        read_sources(C_DIRECTORY, "anc.h", "anc.c", "anc_parameters.h", "anc_status.h"),
        _read_modules("protection", "ceiling", "limiter"),
        *(plugin.generate_sources() for plugin in plugins),
    ]
    banks = {"fir": spec.bank} | ({} if feedback_taps is None else {"feedback": feedback_taps[:, None]})
    engines = {
        f"{name}_bank": generate_fir_engine(
            bank, f"anc_{name}", spec.sample_rate, loadable=adapts, crossfades=spec.crossfades
        )
        for name, bank in banks.items()
    }
    parts += [engine.sources for engine in engines.values()]
    if spec.protection:
        constants.append(compute_protection_constants(spec.protection, adapts=adapts))
        parts += [read_mailbox_sources(), generate_fft(), _read_modules("", "capture", "supervisor")]
        parts.append(_read_modules("protection", "detector") | _read_modules("telemetry", "reduction"))
        parts.append(_read_modules("estimation", "number", "arithmetic", "spectrum", "frame", "coherence"))
    if spec.adaptation:
        constants.append(compute_adaptation_constants(spec.adaptation, spec.bank, feedback_taps))
        parts += [read_sources(C_DIRECTORY.parent / package / "c") for package in ("estimation", "adaptation")]

    macros = {name: value for part in constants for name, value in part.macros.items()}
    parts.append({"anc_config.h": render_template(C_DIRECTORY / "anc_config.h.j2", spec=spec, macros=macros)})
    sources = merge_sources(parts)
    parameters = {name: value for part in constants for name, value in part.parameters.items()}
    networks = {"SELECTOR_NETWORK": spec.selector, "CORRECTOR_NETWORK": spec.corrector}
    block = pack_parameters(
        parameters,
        {name: engine.bank_bytes for name, engine in engines.items()},
        read_settings(sources) | {name: zlib.crc32(plugin.model or b"") for name, plugin in networks.items() if plugin},
    )
    sources["anc_parameters.c"] = render_template(
        C_DIRECTORY / "anc_parameters.c.j2",
        spec=spec,
        block=block,
        parameters=parameters,
        bank_initializers={name: engine.bank_initializer for name, engine in engines.items()},
        tables=[table for part in constants for table in part.tables],
    )
    return sources | block.generate_sources() | read_remote_sources(adapts=adapts), block


def _read_modules(package: str, *names: str) -> Sources:
    directory = C_DIRECTORY.parent / package / "c"
    return read_sources(
        directory, *(file.name for name in names for file in sorted(directory.glob(f"anc_{name}.[ch]")))
    )


def _compute_output_constants(spec: ControllerSpec) -> Constants:
    limiter = design_limiter(spec.eta2)
    if spec.corrector:
        # The corrector is trained against a hard clip at the ceiling, and a knee would distort its output.
        limiter = replace(limiter, knee=limiter.ceiling)
    # The ceiling itself is the start of one more segment, of no length.
    inverse = np.array(limiter.inverse + limiter.inverse[-1:], np.int64)
    macros = {
        "LIMITER_KNEE": limiter.knee,
        "LIMITER_CEILING": limiter.ceiling,
        "INVERSE_POINTS": len(inverse),
        "INVERSE_SEGMENT_BITS": limiter.segment_bits,
    }
    # A path that the project does not name is unlikely to have more gain than this.
    feedback_gain = 2.0 if spec.feedback is None else np.abs(np.fft.rfft(spec.feedback, 8192)).max() + 1e-6
    parameters = {
        "dc_block_step": round_to_int64(compute_dc_block_step(spec.sample_rate, spec.dc_block_hz)),
        "feedback_gain_level": round_to_int64(512 * np.log2(feedback_gain)),
    }
    return Constants(macros, parameters | ({"speaker_inverse": inverse} if len(inverse) else {}))
