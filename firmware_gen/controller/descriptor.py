"""The descriptor through which `hw_sim --handler` finds a controller in a user's ELF."""

import base64
import json
import zlib

from firmware_gen.controller.plugin import C_DIRECTORY
from firmware_gen.controller.spec import ControllerSpec
from firmware_gen.sources import Sources, rename_prefix, render_template

_CHUNK_CHARACTERS = 96
_TIMING_MARKER = "/* timing records */\n"


def generate_descriptor(spec: ControllerSpec, timing_json: str | None = None) -> Sources:
    """Return NAME_descriptor.h, where NAME is `spec.name`.

    `timing_json` is the package's timing specification, which holds the worst-case stimulus and the job deadlines.
    Without it, hw_sim finds the controller and reports that it cannot check it.
    """
    template = C_DIRECTORY / "anc_descriptor.h.j2"
    text = render_template(template, tasks=spec.background_tasks)
    ((file_name, text),) = rename_prefix({template.stem: text}, "anc", spec.name).items()
    encoded = ""
    if timing_json:
        compact = json.dumps(json.loads(timing_json), separators=(",", ":"))
        encoded = base64.b64encode(zlib.compress(compact.encode(), 9)).decode()
    chunks = (encoded[start : start + _CHUNK_CHARACTERS] for start in range(0, len(encoded), _CHUNK_CHARACTERS))
    # Inserted after the renaming, which could otherwise alter the encoded text.
    records = "".join(f'EA_TIMING("{index} {chunk}")\n' for index, chunk in enumerate(chunks))
    return {file_name: text.replace(_TIMING_MARKER, records)}
