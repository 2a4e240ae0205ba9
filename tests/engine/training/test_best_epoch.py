"""The keeper of the best epoch treats a user's callback alike for every model."""

import numpy as np
import pytest

import hotloop as hl
from hotloop.cli.demo_translator import synthetic_dates
from tests.support.text import TINY


class SavesOnly:
    """It has a state to save, and no way to take it back. It pauses the run after the first epoch."""

    def __init__(self):
        self.seen = []

    def __call__(self, epoch):
        self.seen.append(epoch.epoch)
        return epoch.epoch == 1

    def state_dict(self):
        return {"seen": self.seen}


def estimator_losses(**options):
    X = np.random.default_rng(0).standard_normal((200, 3))
    return hl.MLPRegressor(hidden_layer_sizes=(4,), max_iter=3, random_state=0).fit(X, X[:, 0], **options).loss_curve_


def translator_losses(**options):
    return hl.Translator(**TINY, epochs=3).fit(*synthetic_dates(20), **options).summary_["loss"]


@pytest.mark.parametrize("losses", [estimator_losses, translator_losses])
def test_a_callback_that_cannot_load_its_state_gets_a_warning_and_its_run_resumes(losses, tmp_path):
    path, later = tmp_path / "run.ckpt", SavesOnly()
    with pytest.warns(UserWarning, match="on_epoch has no load_state_dict"):
        first = losses(checkpoint=path, on_epoch=SavesOnly())
    with pytest.warns(UserWarning, match="on_epoch has no load_state_dict"):
        resumed = losses(checkpoint=path, on_epoch=later, resume=True)
    assert len(first) == 1 and len(resumed) == 3 and resumed[0] == first[0]
    assert later.seen == [2, 3]
