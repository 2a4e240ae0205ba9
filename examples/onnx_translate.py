"""Greedy translation with ONNX Runtime and no hotloop, after `hotloop export MODEL --out NAME.onnx`.

Usage: python onnx_translate.py NAME < sentences.txt
"""

import json
import sys

import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer


def translate(name, sentences):
    tokenizer = Tokenizer.from_file(f"{name}-tokenizer.json")
    encoder, decoder = InferenceSession(f"{name}-encoder.onnx"), InferenceSession(f"{name}-decoder.onnx")
    settings = decoder.get_modelmeta().custom_metadata_map
    boundary, slack, max_length = (int(settings[key]) for key in ("boundary", "slack", "max_length"))
    transitions = np.array(json.loads(settings["transitions"]))  # -1 where a token would break a character

    ids = [[*each.ids[:max_length], boundary] for each in tokenizer.encode_batch(sentences)]
    lengths = np.array([len(row) for row in ids], np.int64)
    source = np.array([row + [0] * (lengths.max() - len(row)) for row in ids], np.int64)
    (memory,) = encoder.run(None, {"source": source, "source_lengths": lengths})

    token, cache, outputs = np.full(len(ids), boundary, np.int64), memory[:, :0], [[] for _ in ids]
    limits, running = np.minimum(2 * lengths + slack, max_length), lengths > 1
    state = np.zeros(len(ids), np.int64)
    while running.any():
        logits, cache = decoder.run(None, {"token": token, "cache": cache, "memory": memory, "source_lengths": lengths})
        token = np.where(transitions[state] < 0, -np.inf, logits).argmax(1)
        running &= (token != boundary) & (cache.shape[1] <= limits)
        for row in np.flatnonzero(running):
            outputs[row].append(token[row])
            state[row] = transitions[state[row], token[row]]
    texts = tokenizer.decode_batch(outputs)
    # A limit may have cut the last character in two.
    return [(text[:-1] if is_cut else text).strip() for text, is_cut in zip(texts, state > 0, strict=True)]


if __name__ == "__main__":
    print(*translate(sys.argv[1], sys.stdin.read().splitlines()), sep="\n")
