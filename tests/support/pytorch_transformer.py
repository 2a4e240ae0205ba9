"""`torch.nn.Transformer` in float64, on padded batches, with the weights of an `hl.nn.Transformer`."""

import warnings

import numpy as np

from tests.support.pytorch import row_losses, torch


def _weights(model, own):
    """torch's parameters by name, as views of ours, so that the gradients arrive under our names."""
    weights = {}

    def linear(theirs, ours):
        weights[f"{theirs}.weight"], weights[f"{theirs}.bias"] = own[f"{ours}.weight"].T, own[f"{ours}.bias"]

    def norm(theirs, ours):
        weights[f"{theirs}.weight"], weights[f"{theirs}.bias"] = own[f"{ours}.gain"], own[f"{ours}.bias"]

    def attention(theirs, ours, *parts):
        weights[f"{theirs}.in_proj_weight"] = torch.cat([own[f"{ours}.{part}.weight"].T for part in parts])
        weights[f"{theirs}.in_proj_bias"] = torch.cat([own[f"{ours}.{part}.bias"] for part in parts])
        linear(f"{theirs}.out_proj", f"{ours}.output")

    for stack, branches in {"encoder": ["attention"], "decoder": ["attention", "cross_attention"]}.items():
        for number in range(model.layers):
            theirs, ours = f"{stack}.layers.{number}", f"{stack}.{number}"
            attention(f"{theirs}.self_attn", f"{ours}.attention", "qkv")
            if stack == "decoder":
                attention(f"{theirs}.multihead_attn", f"{ours}.cross_attention", "query", "key_value")
            for place, branch in enumerate([*branches, "feed_forward"], 1):
                norm(f"{theirs}.norm{place}", f"{ours}.{branch}_norm")
            for place in (0, 1):
                linear(f"{theirs}.linear{place + 1}", f"{ours}.feed_forward.{place}")
        if model.norm == "pre":
            norm(f"{stack}.norm", f"{stack}_norm")
    return weights


def _embedded(weight, sequences):
    """The padded batch, and where its padding is."""
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(x) for x in sequences], batch_first=True, padding_value=-1)
    width = weight.shape[1]
    angles = np.arange(ids.shape[1])[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    positions = np.stack([np.sin(angles), np.cos(angles)], 2).reshape(-1, width)
    return weight[ids] * width**0.5 + torch.tensor(positions), ids < 0


def logits(model, own, sources, targets):
    """A row for each target token, one sequence after another."""
    with warnings.catch_warnings(action="ignore"):  # about a fast path that is not wanted here
        shape = model.width, model.heads, model.layers, model.layers, model.feed_forward
        core = torch.nn.Transformer(*shape, dropout=0.0, batch_first=True, norm_first=model.norm == "pre")
    if model.norm == "post":
        core.encoder.norm = core.decoder.norm = None
    names = ["embedding"] * 2 if model.tie_embeddings else ["source_embedding", "target_embedding"]
    source, source_padding = _embedded(own[f"{names[0]}.weight"], sources)
    target, target_padding = _embedded(own[f"{names[1]}.weight"], targets)
    masks = {
        "tgt_mask": torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(1),
        "src_key_padding_mask": source_padding,
        "memory_key_padding_mask": source_padding,
    }
    hidden = torch.func.functional_call(core, _weights(model, own), (source, target), masks, strict=True)
    output = own["embedding.weight"].T if model.tie_embeddings else own["output.weight"]
    return hidden[~target_padding] @ output + own["output.bias"]


def token_losses(trainer, own, X, y):
    return row_losses(trainer.loss, logits(trainer.model, own, *X), np.concatenate(y))
