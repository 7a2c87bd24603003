import numpy as np
import pytest

from edge_anc.build import design_controller
from edge_anc.controllers.costs import estimate_costs
from edge_anc.controllers.design_problem import make_filter_problem
from edge_anc.controllers.sizing import compute_cycle_factor, get_sizing
from edge_anc.controllers.specify import specify
from edge_anc.rig import Sizing, load_rig
from firmware_gen.controller import generate_controller
from firmware_gen.toolchain import cross_compile
from hw_sim.elf import read_elf
from hw_sim.judge import check_image
from tests.images.designed import design_full_controller, design_plain_controller
from tests.rigs import make_resonant_response, write_project


@pytest.mark.parametrize("design", [design_plain_controller, design_full_controller])
def test_the_estimate_is_near_hw_sims_verdict(design):
    rig = design().rig
    image, spec = design().build_image(rig.board)
    verdict = check_image(spec, image.elf)
    costs = estimate_costs(rig, get_sizing(rig, design().controller.bank.shape[-1]))
    worst_cycles = compute_cycle_factor(rig.board, worst=True) * costs.worst_cycles
    assert worst_cycles == pytest.approx(verdict.worst_cycles, rel=0.25)
    assert compute_cycle_factor(rig.board) * costs.mean_cycles == pytest.approx(verdict.mean_cycles, rel=0.25)
    assert costs.flash_bytes == pytest.approx(verdict.flash_bytes, rel=0.25)


@pytest.mark.parametrize(
    ("kind", "speaker_count", "mic_count", "sizing"),
    [
        ("fixed", 1, 1, Sizing(False, 256, None, 1024)),
        ("fixed", 2, 4, Sizing(False, 1024, 128, 512)),
        ("fixed", 1, 1, Sizing(True, 96, None, 256)),
        ("fixed", 1, 1, Sizing(True, 4096, 128, 512)),
        ("fixed", 3, 2, Sizing(True, 512, 128, 2048)),
        ("sfanc", 1, 1, Sizing(True, 128, 128, 4096)),
    ],
)
def test_the_state_estimate_matches_the_compilers_sizeof(tmp_path, kind, speaker_count, mic_count, sizing):
    np.save(tmp_path / "F.npy", make_resonant_response(3, 50, gain=0.01))
    paths = {
        "primary": ["P.npy"] * mic_count,
        "secondary": [["S.npy"] * mic_count] * speaker_count,
        "feedback": ["F.npy"] * speaker_count if sizing.feedback_tap_count else "none",
    }
    rig = load_rig(write_project(tmp_path, paths=paths, controller={"kind": kind})).with_sizing(sizing)
    problem = make_filter_problem(rig, sizing.tap_count)
    sources = generate_controller(specify(rig, problem, design_controller(rig, problem)))
    headers = {name: text for name, text in sources.items() if name.endswith(".h")}
    elf = cross_compile({**headers, "state.c": '#include "anc.h"\nanc_t state;\n'}, "cortex-m4")
    expected_bytes = read_elf(elf).get_symbol("state").size_bytes
    assert estimate_costs(rig, sizing).state_bytes == pytest.approx(expected_bytes, abs=200)
