"""The regression against statsmodels, and against its formulas with dense matrices."""

import numpy as np
import pytest
from scipy import sparse, stats

from clintopics.models.analysis import regression
from clintopics.models.analysis.regression import estimate


@pytest.mark.parametrize(("spread", "larger_variance"), [(3, "clustered"), (0.1, "pooled")])
def test_an_interval_rests_on_the_larger_variance(monkeypatch, spread, larger_variance):
    """A fifth of the patients form a group whose outcomes have `spread` times the usual spread."""
    models = pytest.importorskip("statsmodels.api")  # `make gpu` collects this file without it
    monkeypatch.setattr(regression, "_VALUES_AT_ONCE", 70)
    notes = 400
    generator = np.random.default_rng(0)
    patients = generator.integers(200, size=notes)
    in_group = patients % 5 == 0
    design = np.column_stack([np.ones(notes), in_group, generator.normal(size=notes)])
    noise = generator.normal(size=200)[patients] + generator.normal(size=notes)
    outcome = 0.3 * in_group + noise * np.where(in_group, spread, 1)

    found = estimate(sparse.csr_array(design), outcome[:, None], np.array([[0.0, 1, 0]]), patients)

    clusters = {"groups": patients, "use_correction": False}
    fit = models.OLS(outcome, design).fit(cov_type="cluster", cov_kwds=clusters)
    weights = np.linalg.pinv(design)[1]
    shares = [
        max(weights[patients == patient].sum() ** 2, (weights[patients == patient] ** 2).sum())
        for patient in np.unique(patients)
    ]
    freedom = np.sum(shares) ** 2 / np.sum(np.square(shares)) - 1
    is_pair = (patients[:, None] == patients) & ~np.eye(notes, dtype=bool)
    products = np.outer(fit.resid, fit.resid)
    covariances = products.diagonal().mean() * np.eye(notes) + products[is_pair].mean() * is_pair
    variances = {
        "clustered": fit.cov_params()[1, 1] * (1 + 1 / freedom),
        "pooled": weights @ covariances @ weights,
    }
    assert max(variances, key=variances.get) == larger_variance
    error = np.sqrt(variances[larger_variance] * notes / fit.df_resid)
    low, high = stats.t.interval(0.95, freedom, fit.params[1], error)
    p_value = 2 * stats.t.sf(abs(fit.params[1]) / error, freedom)
    np.testing.assert_allclose(np.ravel(found), [fit.params[1], low, high, p_value], rtol=1e-9)


def test_fields_that_always_go_together_get_no_estimate():
    generator = np.random.default_rng(0)
    twin, other = generator.integers(2, size=(2, 100))
    design = sparse.csr_array(np.column_stack([np.ones(100), twin, twin, other]))
    found = estimate(design, generator.random((100, 1)), np.eye(4)[1:], np.arange(100))
    assert np.isnan(found.value[:, 0]).tolist() == [True, True, False]
