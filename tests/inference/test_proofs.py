from benchmarks import proofs


def test_geweke_passes_and_catches_a_missing_jacobian():
    assert proofs.geweke(6000) < 4
    assert proofs.geweke(3000, sabotage=True) > 6


def test_nuts_is_calibrated_and_the_check_catches_a_missing_jacobian():
    p_value, covered = proofs.calibration("nuts", 50)
    assert p_value > 0.01
    assert 0.85 < covered.mean() < 0.95
    assert proofs.calibration("nuts", 30, sabotage=True)[0] < 0.01


def test_gibbs_is_calibrated():
    p_value, covered = proofs.calibration("gibbs", 25)
    assert p_value > 0.01
    assert 0.83 < covered.mean() < 0.97
