import pytest


@pytest.mark.slow
def test_every_activation_reaches_95_percent_on_held_out_rows():
    import digits

    results = {name: digits.train(name) for name in digits.ACTIVATIONS}
    for losses, accuracy in results.values():
        assert accuracy >= 0.95
        assert losses[-1] < losses[0] / 10
    assert len(digits.plot(results).axes[0].lines) == len(results)
