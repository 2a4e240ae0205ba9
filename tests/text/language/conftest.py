import functools

import pytest


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a tiny published model of a kind. Tests share it, so one that changes it makes its own."""
    from tests.support.language import TEMPLATE, change, published

    @functools.cache
    def make(kind):
        return change(published(tmp_path_factory.mktemp(kind), kind), "tokenizer_config.json", chat_template=TEMPLATE)

    return make
