"""`hotloop demo`."""

from hotloop.cli.options import Device, Precision
from hotloop.cli.terminal import metrics_line, print_result, say


def demo(device: Device = "auto", precision: Precision = "auto") -> None:
    """Train a classifier and a tiny translator on synthetic data, and print the rate and the held-out quality."""
    from hotloop.cli.demo_table import run_demo
    from hotloop.cli.demo_translator import run_translator_demo

    result = run_demo(device, precision, say)
    print_result("{rate:,.0f} samples/s on {device} in {precision}, in batches of {batch_size:,}".format_map(result))
    print_result(f"held-out synthetic rows:  {metrics_line(result['test'])}")
    print_result(f"the best that any model can expect:  {metrics_line(result['ceiling'])}")
    dates = run_translator_demo(device, precision, say)
    for source, output in dates["examples"]:
        print_result(f"{source:>24}  ->  {output}")
    print_result(f"held-out synthetic dates:  {dates['exact']:.1%} exact")
