"""`hotloop demo`."""

from hotloop.cli.options import Device, Precision
from hotloop.cli.terminal import metrics_line, say


def demo(device: Device = "auto", precision: Precision = "auto") -> None:
    """Train on synthetic data in the shape of HIGGS, and print the rate and the held-out quality."""
    from hotloop.models.demo import run_demo

    result = run_demo(device, precision, say)
    print("{rate:,.0f} samples/s on {device} in {precision}, in batches of {batch_size:,}".format_map(result))
    print(f"held-out synthetic rows:  {metrics_line(result['test'])}")
    print(f"the best that any model can expect:  {metrics_line(result['ceiling'])}")
