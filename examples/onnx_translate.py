"""Greedy translation with ONNX Runtime and no hotloop, after `hotloop export MODEL --out NAME.onnx`.

Usage: python onnx_translate.py NAME < sentences.txt
"""

import sys

import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer


def translate(name, sentences):
    tokenizer = Tokenizer.from_file(f"{name}-tokenizer.json")
    encoder, decoder = InferenceSession(f"{name}-encoder.onnx"), InferenceSession(f"{name}-decoder.onnx")
    settings = encoder.get_modelmeta().custom_metadata_map
    boundary, slack, max_length = (int(settings[key]) for key in ("boundary", "slack", "max_length"))

    ids = [[*each.ids[:max_length], boundary] for each in tokenizer.encode_batch(sentences)]
    lengths = np.array([len(row) for row in ids], np.int64)
    source = np.array([row + [0] * (lengths.max() - len(row)) for row in ids], np.int64)
    (memory,) = encoder.run(None, {"source": source, "source_lengths": lengths})

    token, cache, outputs = np.full(len(ids), boundary, np.int64), memory[:, :0], [[] for _ in ids]
    limits, running = np.minimum(2 * lengths + slack, max_length), lengths > 1
    while running.any():
        logits, cache = decoder.run(None, {"token": token, "cache": cache, "memory": memory, "source_lengths": lengths})
        token = logits.argmax(1)
        running &= (token != boundary) & (cache.shape[1] <= limits)
        for row in np.flatnonzero(running):
            outputs[row].append(token[row])
    return [text.strip() for text in tokenizer.decode_batch(outputs)]


if __name__ == "__main__":
    print(*translate(sys.argv[1], sys.stdin.read().splitlines()), sep="\n")
