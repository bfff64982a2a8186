import pytest

from benchmarks import proofs


def test_geweke_passes_and_catches_a_missing_jacobian():
    assert proofs.geweke(6000) < 4
    assert proofs.geweke(3000, sabotage=True) > 6


@pytest.mark.parametrize(("world", "sabotaged"), [("paper", 30), ("regression", 50)])
def test_nuts_is_calibrated_and_the_check_catches_a_missing_jacobian(world, sabotaged):
    p_value, covered = proofs.calibration("nuts", 50 if world == "paper" else 30, world)
    assert p_value > 0.01
    assert 0.85 < covered.mean() < 0.95
    assert proofs.calibration("nuts", sabotaged, world, sabotage=True)[0] < 0.01


@pytest.mark.parametrize(
    ("method", "world"), [("gibbs", "paper"), ("nuts", "heavy"), ("nuts", "correlated")]
)
def test_other_samplers_and_structures_are_calibrated(method, world):
    p_value, covered = proofs.calibration(method, 25, world)
    assert p_value > 0.01
    assert 0.83 < covered.mean() < 0.97
