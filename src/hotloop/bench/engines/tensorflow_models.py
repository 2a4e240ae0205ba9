"""The dense network and the encoder-decoder as Keras layers. Their type follows the global mixed-precision policy."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from hotloop.bench.workloads.networks import NORM_EPSILON, DenseNetwork, Network, TransformerNetwork

_KINDS = {"kernel": "weight", "embeddings": "weight", "gamma": "gain", "beta": "bias", "bias": "bias"}


def named_variables(model: keras.Model) -> dict[str, Any]:
    """Each variable under the benchmark's name, which its layer bears."""
    return {f"{layer.name}.{_KINDS[weight.name]}": weight for layer in model.layers for weight in layer.weights}


def classifier(network: DenseNetwork) -> keras.Model:
    model = keras.Sequential([keras.Input((network.input_width,))])
    for layer, width in enumerate(network.widths[1:-1]):
        model.add(layers.Dense(width, name=str(layer)))
        if network.norm:
            model.add(layers.LayerNormalization(epsilon=NORM_EPSILON, name=f"{layer}_norm"))
        model.add(layers.Activation(network.activation))
        if network.dropout:
            model.add(layers.Dropout(network.dropout))
    model.add(layers.Dense(network.widths[-1], name=str(network.layers)))
    return model


class Attend(layers.Layer):
    """Attention from projected queries, keys and values, left for XLA to fuse. On a GPU its core is bf16."""

    def __init__(self, network: TransformerNetwork, causal: bool) -> None:
        super().__init__()
        self.by_head = (-1, network.length, network.heads, network.width // network.heads)
        visible = np.tri(network.length, dtype=bool) | (not causal)
        self.mask = np.where(visible, 0, -1e9).astype(np.float32)
        self.core = "bfloat16" if tf.config.get_visible_devices("GPU") else self.compute_dtype

    def call(self, parts: list[tf.Tensor]) -> tf.Tensor:
        query, key, value = (tf.reshape(tf.cast(x, self.core), self.by_head) for x in parts)
        scores = tf.cast(tf.einsum("bqhd,bkhd->bhqk", query, key), tf.float32) / math.sqrt(self.by_head[-1])
        attention = tf.cast(tf.nn.softmax(scores + self.mask), self.core)
        attended = tf.einsum("bhqk,bkhd->bqhd", attention, value)
        return tf.cast(tf.reshape(attended, tf.shape(parts[0])), self.compute_dtype)

    def compute_output_shape(self, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
        return shapes[0]


def block(network: TransformerNetwork, name: str, x: Any, memory: Any = None) -> Any:
    def project(part: str, x: Any, width: int = network.width, activation: str | None = None) -> Any:
        return layers.Dense(width, activation, name=f"{name}.{part}")(x)

    def norm(part: str, x: Any) -> Any:
        return layers.LayerNormalization(epsilon=NORM_EPSILON, name=f"{name}.{part}_norm")(x)

    parts = keras.ops.split(project("attention.qkv", x, 3 * network.width), 3, axis=-1)
    x = norm("attention", x + project("attention.output", Attend(network, causal=memory is not None)(parts)))
    if memory is not None:
        key_value = keras.ops.split(project("cross_attention.key_value", memory, 2 * network.width), 2, axis=-1)
        attended = Attend(network, causal=False)([project("cross_attention.query", x), *key_value])
        x = norm("cross_attention", x + project("cross_attention.output", attended))
    hidden = project("feed_forward.0", x, network.feed_forward, "relu")
    return norm("feed_forward", x + project("feed_forward.1", hidden))


def transformer(network: TransformerNetwork) -> keras.Model:
    def embed(side: str, ids: Any) -> Any:
        x = layers.Embedding(network.vocabulary, network.width, name=f"{side}_embedding")(ids)
        return x * math.sqrt(network.width) + keras.ops.cast(network.positions(), x.dtype)

    source, target = (keras.Input((network.length,), dtype="int64") for _ in range(2))
    memory, x = embed("source", source), embed("target", target)
    for layer in range(network.layers):
        memory = block(network, f"encoder.{layer}", memory)
    for layer in range(network.layers):
        x = block(network, f"decoder.{layer}", x, memory)
    return keras.Model([source, target], layers.Dense(network.vocabulary, name="output")(x))


MODELS: dict[type[Network], Callable[[Any], keras.Model]] = {DenseNetwork: classifier, TransformerNetwork: transformer}
