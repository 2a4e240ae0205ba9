"""The card of `pytest -m gpu --portable`. Run as a module, this is hotloop's command line on that card."""

from dataclasses import replace

from hotloop.backends.cuda import discovery
from hotloop.cli import main


def keep_to_a_small_card():
    gpu = discovery.open_gpu()
    gpu.card = replace(gpu.card, hopper_features=False, shared_memory=min(gpu.card.shared_memory, 99 << 10))


if __name__ == "__main__":
    keep_to_a_small_card()
    main()
