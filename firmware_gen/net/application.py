"""The application with which a compiled network is linked for a board."""

from firmware_gen.net.binding import Binding, name_parameters
from firmware_gen.net.compiler import TEMPLATES
from firmware_gen.sources import Sources, render_template


def generate_application(binding: Binding) -> tuple[Sources, list[str]]:
    """The source of a main that invokes the network "net", and the symbols of net_invoke's arguments, in order."""
    signals = name_parameters("input", binding.inputs) | name_parameters("output", binding.outputs)
    source = render_template(TEMPLATES / "application.c.j2", signals=signals)
    return {"application.c": source}, [f"app_{name}" for name in ("net", *signals)]
