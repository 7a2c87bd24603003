"""report.html: one file that needs no network."""

import jinja2
from markupsafe import Markup

from edge_anc import __version__
from edge_anc.acoustics.changes import SPEAKER_RESONANCE_HZ
from edge_anc.controllers.controller import Controller
from edge_anc.design.problem import FilterProblem
from edge_anc.evaluation.prediction.predict import Traces
from edge_anc.evaluation.prediction.sensitivity import SPEAKER_GAIN_DB
from edge_anc.evaluation.prediction.settling import MAX_SETTLING_S, PERIOD_S
from edge_anc.evaluation.prediction.simulator import get_converters
from edge_anc.evaluation.results import BuildResult
from edge_anc.report import acoustic_figures, summary, timing_figures
from edge_anc.report.audio import make_audio_comparison
from edge_anc.report.drawing import use_style
from edge_anc.rig import Rig
from hw_sim.verdict import Verdict


def render_report(result: BuildResult, rig: Rig, problem: FilterProblem, controller: Controller, traces: Traces) -> str:
    """Return report.html for `result`. `rig`, `problem`, `controller` and `traces` supply the plotted signals."""
    assert result.timing.budget is not None  # A build always gives hw_sim the acoustic delays.
    with use_style():
        figures = {
            "paths": acoustic_figures.draw_paths(rig, problem, controller.bank[0]),
            "spectra": acoustic_figures.draw_spectra(traces.spectra),
            "time_series": acoustic_figures.draw_time_series(traces, len(controller.bank)),
            "sensitivity": acoustic_figures.draw_sensitivity(result.prediction.sensitivity),
            "budget": timing_figures.draw_budget(result.timing.budget),
        }
        if isinstance(result.timing, Verdict):
            figures["load"] = timing_figures.draw_load(result.timing)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters.update(db="{:z.1f}".format, count="{:,.0f}".format)
    return templates.get_template("report.html.j2").render(
        vars(result),
        title=summary.format_title(result),
        verdict=summary.format_verdict(result),
        warnings=result.warnings,
        remedies=summary.list_remedies(result.prediction),
        audio=make_audio_comparison(traces.runs, rig.project.noise.coherence),
        coherence=rig.project.noise.coherence,
        headlines=list(summary.format_headlines(result)),
        path_rows=summary.format_path_rows(result),
        figures={name: Markup(drawing) for name, drawing in figures.items()},
        converters=get_converters(rig.board),
        sequence_muted_s=traces.sequence_run.muted_s,
        is_room=rig.project.room is not None,
        speaker_resonance_hz=SPEAKER_RESONANCE_HZ,
        speaker_gain_db=SPEAKER_GAIN_DB,
        period_s=PERIOD_S,
        max_settling_s=MAX_SETTLING_S,
        version=__version__,
    )
