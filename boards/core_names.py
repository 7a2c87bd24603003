"""Resolve the `core` of a board file: a modelled core in any spelling, another core, or a likely typo."""

import difflib
import re

from boards.cores import CORES

_MAX_NAME_LENGTH = 40
_MIN_TYPO_SIMILARITY = 0.75
_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9 ._+/()-]*")
_VENDOR_PATTERN = re.compile(r"^(arm[ _-]+|arm(?=cortex)|(openhw|core[ _-]?v)[ _-]+)+")
# "M4", "CM4" or "Cortex-M4F", without separators. F stands for the optional FPU, which the library does not use.
_CORTEX_M_PATTERN = re.compile(r"(?:cortex|c)?(m\d+(?:\+|p)?)f?")
_CORTEX_A_OR_R_PATTERN = re.compile(r"cortex([ar]\d+(?:\+|ae)?)f?")
_MODELLED_WORD_PATTERN = re.compile(r"(?<![a-z0-9])(?:c|cortex)?(m4|m7|m33|cv32e40p)f?(?![a-z0-9])")
# Real cores with no model, whose names resemble those of the modelled cores.
_SIMILAR_CORES = (
    *(f"cortex-{model}" for model in ("m0", "m0+", "m1", "m3", "m23", "m35p", "m52", "m55", "m85")),
    *(f"cv32e{model}" for model in ("20", "40s", "40x", "40px", "41p")),
)


def resolve_core_name(spelling: str) -> str:
    """Return the canonical name of the core `spelling`. It is a key of CORES if the core has a timing model.

    Raises ValueError for a name that resembles a known core and is none, so that a typo never skips the timing check.
    """
    name = _VENDOR_PATTERN.sub("", re.sub("[®™]", "", spelling).strip().lower())
    if len(name) > _MAX_NAME_LENGTH or not _NAME_PATTERN.fullmatch(name):
        raise ValueError(
            f"{spelling[: 2 * _MAX_NAME_LENGTH]!r} is not a core's name; expected at most {_MAX_NAME_LENGTH} letters, "
            "digits and ._+/()-, such as cortex-m4 or xtensa-lx7"
        )
    known = {_remove_separators(core): core for core in (*CORES, *_SIMILAR_CORES)}
    key = _remove_separators(name).replace("plus", "+")
    if cortex_m := _CORTEX_M_PATTERN.fullmatch(key):
        key = "cortex" + cortex_m[1].replace("m0p", "m0+")
    if key in known:
        return known[key]
    if cortex := _CORTEX_A_OR_R_PATTERN.fullmatch(key):
        return f"cortex-{cortex[1]}"
    if word := _MODELLED_WORD_PATTERN.search(name):
        nearest = [candidate for candidate in known if candidate.endswith(word[1])]
    else:
        nearest = difflib.get_close_matches(key, known, n=1, cutoff=0 if "cortex" in key else _MIN_TYPO_SIMILARITY)
    if nearest:
        raise ValueError(
            f"{spelling!r} is not a known core. Did you mean {known[nearest[0]]!r}? Timing is checked on "
            f"{', '.join(CORES)}. For another core, you can name its architecture, such as 'armv8-m'"
        )
    return name


def _remove_separators(name: str) -> str:
    return re.sub(r"[^a-z0-9+]", "", name)
