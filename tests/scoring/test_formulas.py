"""hotloop's own formulas against those of SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from hotloop.scoring import formulas

pytestmark = pytest.mark.filterwarnings("error")
LOGITS = np.array([[-1000, -40, -1e-9, 0], [0.5, 40, 1000, 1000.0]])


def test_probabilities():
    np.testing.assert_allclose(formulas.expit(LOGITS), special.expit(LOGITS), rtol=1e-14)
    np.testing.assert_allclose(formulas.softmax(LOGITS), special.softmax(LOGITS, axis=1), rtol=1e-14)
    np.testing.assert_allclose(formulas.log_softmax(LOGITS), special.log_softmax(LOGITS, axis=1), rtol=1e-14)
    shares = [0, 1e-20, 0.3, 0.5, 1 - 1e-12, 1]
    np.testing.assert_allclose(formulas.logit(shares), special.logit(shares), rtol=1e-14)


@pytest.mark.parametrize("weights", [None, np.arange(200.0) % 3])
def test_scores_with_ties_and_constant_columns(weights):
    generator = np.random.default_rng(0)
    scores = generator.standard_normal(200).round(1)
    labels = scores + generator.standard_normal(200) > 1
    expected = metrics.roc_auc_score(labels, scores, sample_weight=weights)
    assert formulas.auc(labels, scores, weights) == pytest.approx(expected, rel=1e-12)

    y, predicted = np.c_[scores, np.ones((200, 2))], np.c_[labels, np.ones(200), scores]
    expected = metrics.r2_score(y, predicted, sample_weight=weights)
    assert formulas.r2(y, predicted, weights) == pytest.approx(expected, rel=1e-12)
    np.testing.assert_array_equal(formulas.ranks(predicted), stats.rankdata(predicted, axis=0))
