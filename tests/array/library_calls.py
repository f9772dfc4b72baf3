"""Gives tensors to libraries that are written for the array API, and compares with NumPy."""

import numpy as np
import sklearn
from einops import array_api as einops
from scipy import stats
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

import gpuact as ga

random = np.random.default_rng(0)
LABELS = random.integers(0, 3, 60) * 2
DATA = np.float32(random.normal(size=(60, 4)) + LABELS[:, None] * [1, 0, -1, 0.5] + 10)
WITH_GAPS = np.where(random.random(DATA.shape) < 0.1, np.nan, DATA) * np.float32([1, 1, 1, 0])


def scaled(x):
    scaler = StandardScaler().fit(x[:30]).partial_fit(x[30:])
    z = scaler.transform(x)
    return z, scaler.mean_, scaler.scale_, scaler.inverse_transform(z), scaler.fit_transform(x)


def classified(x, y):
    model = GaussianNB().fit(x, y)
    assert model.score(x, y) > 0.9
    return model.predict(x), model.predict_proba(x), model.theta_, model.var_, model.classes_


def standardised(x):
    return stats.zscore(x), stats.zscore(x, axis=None, ddof=1)


def rearranged(x):
    packed, shapes = einops.pack([x, x[:, 0]], "n *")
    return (
        einops.rearrange(x, "(a b) c -> b (c a)", a=3),
        einops.rearrange([x, x], "s n c -> n (c s)"),
        einops.repeat(x, "n c -> n k c", k=2),
        *(einops.reduce(x, "(a b) c -> a", how, b=2) for how in ("mean", "min", "prod")),
        packed,
        *einops.unpack(packed, shapes, "n *"),
    )


JOBS = [
    (scaled, DATA),
    (scaled, WITH_GAPS),
    (classified, DATA, LABELS),
    (standardised, DATA),
    (standardised, WITH_GAPS),
    (rearranged, DATA),
]

sklearn.set_config(array_api_dispatch=True)
for job, *arrays in JOBS:
    for found, expected in zip(job(*map(ga.asarray, arrays)), job(*arrays), strict=True):
        assert isinstance(found, ga.Tensor), (job, found)
        np.testing.assert_allclose(found.numpy(), expected, 1e-4, 1e-5, err_msg=job.__name__)
np.testing.assert_array_equal(einops.asnumpy(ga.asarray(DATA)), DATA)
