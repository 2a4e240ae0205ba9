"""The layers of sequences in PyTorch, on one sequence at a time and in float64."""

from hotloop import nn
from tests.support import pytorch
from tests.support.pytorch import functional, torch


def _linear(parameters, name, x):
    return functional.linear(x, parameters[f"{name}.weight"].T, parameters.get(f"{name}.bias"))


def rotated(x, base):
    """Of (head, place, column), as complex numbers."""
    angles = torch.arange(x.shape[1])[:, None] * base ** -(torch.arange(0, x.shape[2], 2).double() / x.shape[2])
    pairs = torch.view_as_complex(x.unflatten(2, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(2)


def attend(layer, q, k, v):
    q, k, v = (x.unflatten(1, (-1, q.shape[1] // layer.heads)).transpose(0, 1) for x in (q, k, v))
    if layer.rotary:
        q, k = rotated(q, layer.rotary.base), rotated(k, layer.rotary.base)
    behind = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    visible = (behind.abs() < (layer.window or 2**30)) & ((behind >= 0) | (not layer.causal))
    mixed = functional.scaled_dot_product_attention(q, k, v, visible, scale=layer.scale, enable_gqa=True)
    return mixed.transpose(0, 1).flatten(1)


def forward(layer, parameters, x, path=""):
    def inner(name, layer, x):
        return forward(layer, parameters, x, f"{path}{name}.")

    def linear(name, x):
        return _linear(parameters, path + name, x)

    match layer:
        case nn.Attention():
            merged = linear("qkv", x)
            return linear("output", attend(layer, merged[:, : x.shape[1]], *merged[:, x.shape[1] :].chunk(2, 1)))
        case nn.CausalConv():
            kernel = parameters[f"{path}weight"].unflatten(0, (layer.size, -1)).permute(2, 1, 0)
            padded = functional.pad(x.T, ((layer.size - 1) * layer.dilation, 0))
            y = functional.conv1d(padded, kernel, parameters.get(f"{path}bias"), dilation=layer.dilation)
            return pytorch.ACTIVATIONS[layer.activation](y.T)
        case nn.Pooling():
            return {"mean": x.mean(0), "first": x[0], "last": x[-1]}[layer.kind][None]
        case nn.LearnedPositions():
            return x + parameters[f"{path}weight"][: len(x)]
        case nn.FeedForward():
            return linear("down", pytorch.ACTIVATIONS[layer.activation](linear("up", x)))
        case nn.SwiGLU():
            return linear("down", functional.silu(linear("gate", x)) * linear("up", x))
        case nn.Block():
            for name in ("attention", "feed_forward"):
                if layer.norm_first:
                    x = x + inner(name, getattr(layer, name), inner(f"{name}_norm", layer.norm, x))
                else:
                    x = inner(f"{name}_norm", layer.norm, x + inner(name, getattr(layer, name), x))
            return x
        case nn.Decoder():
            table = parameters[f"{path}embedding.weight"]
            x = functional.embedding(torch.as_tensor(x), table)
            x = inner("positions", layer.positions, x) if layer.positions else x
            for number in range(layer.layers):
                x = inner(f"blocks.{number}", layer.block, x)
            x = inner("norm", layer.block.norm, x) if layer.block.norm_first else x
            return x @ table.T if layer.tie_embeddings else linear("output", x)
    return pytorch.forward(layer, parameters, x, path)
