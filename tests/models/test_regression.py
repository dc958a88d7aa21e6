import numpy as np
import pytest
from scipy import sparse

from clintopics.models.analysis import regression
from clintopics.models.analysis.regression import estimate


def test_estimates_and_large_variances_are_those_of_statsmodels(monkeypatch):
    models = pytest.importorskip("statsmodels.api")  # `make gpu` collects this file without it
    monkeypatch.setattr(regression, "_NOTES_AT_ONCE", 700)
    generator = np.random.default_rng(0)
    patients = generator.integers(2000, size=4000)
    rare = (patients % 5 == 0) * 1.0
    x = np.column_stack([np.ones(4000), rare, generator.normal(size=4000)])
    y = 0.3 * rare + (generator.normal(size=2000)[patients] + generator.normal(size=4000)) * (
        1 + 2 * rare
    )
    found = estimate(sparse.csr_array(x), y[:, None], np.eye(3)[1:2], patients)
    theirs = models.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": patients})
    assert found.value.item() == pytest.approx(theirs.params[1])
    assert (found.high - found.low).item() == pytest.approx(np.ptp(theirs.conf_int()[1]), rel=0.02)


def test_fields_that_always_go_together_get_no_estimate():
    generator = np.random.default_rng(0)
    twin, other = generator.integers(2, size=(2, 100))
    x = sparse.csr_array(np.column_stack([np.ones(100), twin, twin, other]))
    found = estimate(x, generator.random((100, 1)), np.eye(4)[1:], np.arange(100))
    assert np.isnan(found.value[:, 0]).tolist() == [True, True, False]
