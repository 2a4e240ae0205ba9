import pytest

import hotloop as hl
from tests.support.checkpoints import make_checkpoint
from tests.support.labelled import LEARNS, topics


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("bert"), "bert")


@pytest.fixture(scope="session")
def trained(bert):
    """No test may change it."""
    return hl.TextClassifier(pretrained=bert, **LEARNS).fit(*topics())
