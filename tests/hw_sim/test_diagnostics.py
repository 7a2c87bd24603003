from hw_sim.causality import CausalityBudget, Delay
from hw_sim.diagnostics import describe_causality_violation


def test_causality_remedy_for_an_earphone_does_not_move_a_microphone():
    budget = CausalityBudget(60, (Delay("ADC", 70), Delay("DAC", 30), Delay("secondary path", 20)), -60)
    assert describe_causality_violation(budget) == (
        "The anti-noise reaches the error microphone 60 us after the noise. The primary path is 2 cm long, as in an "
        "earphone, so remove 60 us of delay (the electronics take 100 us; a higher sample_rate shortens that), or set "
        "allow_prediction to accept less reduction."
    )
