import pytest


@pytest.mark.slow
def test_the_convolutional_network_reaches_97_percent_on_held_out_digits():
    import digits

    losses, accuracy = result = digits.train("relu")
    assert accuracy >= 0.97
    assert losses[-1] < losses[0] / 10
    assert len(digits.plot({"relu": result}).axes[0].lines) == 1
