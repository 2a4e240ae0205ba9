"""The default rate follows the size of the model."""

import pytest

from hotloop.text.pretrained.config import Config
from hotloop.text.pretrained.families import architecture_of
from hotloop.text.pretrained.tuning import usual_rate


@pytest.mark.parametrize(
    ("width", "layers", "lora", "rate"),
    [(384, 6, None, 1.9e-4), (768, 12, None, 4e-5), (1024, 24, None, 1.6e-5), (768, 12, 8, 4e-4), (32, 1, 8, 2e-3)],
)
def test_the_usual_rate(width, layers, lora, rate):
    shape = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": 4 * width}
    architecture = architecture_of(Config("config.json", {"model_type": "bert", "num_attention_heads": 4, **shape}))
    assert usual_rate(architecture, lora) == rate
