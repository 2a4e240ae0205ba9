"""The networks in JAX, as functions of a dictionary of parameters."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from hotloop.bench.workloads.networks import (
    NORM_EPSILON,
    RMS_EPSILON,
    DecoderNetwork,
    DenseNetwork,
    Network,
    TransformerNetwork,
)

Parameters: TypeAlias = dict[str, Array]

ACTIVATIONS = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
}


def linear(parameters: Parameters, name: str, x: Array) -> Array:
    return x @ parameters[f"{name}.weight"].astype(x.dtype) + parameters[f"{name}.bias"].astype(x.dtype)


def norm(parameters: Parameters, name: str, x: Array) -> Array:
    unit = jax.nn.standardize(x.astype(jnp.float32), epsilon=NORM_EPSILON)
    return (unit * parameters[f"{name}.gain"] + parameters[f"{name}.bias"]).astype(x.dtype)


def attend(network: TransformerNetwork | DecoderNetwork, parts: list[Array], causal: bool) -> Array:
    """On a GPU the core is bf16 in either precision, which is what lets cuDNN run it."""
    size = network.width // network.heads
    on_gpu = jax.default_backend() != "cpu"
    core = jnp.bfloat16 if on_gpu else parts[0].dtype
    by_head = [x.astype(core).reshape(-1, network.length, network.heads, size) for x in parts]
    implementation = "cudnn" if on_gpu and size % 8 == 0 and size <= 128 else "xla"
    attended = jax.nn.dot_product_attention(*by_head, is_causal=causal, implementation=implementation)
    return attended.reshape(parts[0].shape).astype(parts[0].dtype)


def block(network: TransformerNetwork, parameters: Parameters, name: str, x: Array, memory: Array | None) -> Array:
    def project(part: str, x: Array) -> Array:
        return linear(parameters, f"{name}.{part}", x)

    attended = attend(network, jnp.split(project("attention.qkv", x), 3, axis=-1), causal=memory is not None)
    x = norm(parameters, f"{name}.attention_norm", x + project("attention.output", attended))
    if memory is not None:
        key_value = jnp.split(project("cross_attention.key_value", memory), 2, axis=-1)
        attended = attend(network, [project("cross_attention.query", x), *key_value], causal=False)
        x = norm(parameters, f"{name}.cross_attention_norm", x + project("cross_attention.output", attended))
    hidden = jax.nn.relu(project("feed_forward.0", x))
    return norm(parameters, f"{name}.feed_forward_norm", x + project("feed_forward.1", hidden))


def transformer(network: TransformerNetwork, dtype: Any, parameters: Parameters, source: Array, target: Array) -> Array:
    """Tokens are rows throughout, so that XLA sees plain matrix products and can fuse their biases."""

    def embed(side: str, ids: Array) -> Array:
        x = parameters[f"{side}_embedding.weight"][ids].astype(jnp.float32) * math.sqrt(network.width)
        return (x + jnp.asarray(network.positions(), jnp.float32)).astype(dtype).reshape(-1, network.width)

    memory, x = embed("source", source), embed("target", target)
    for layer in range(network.layers):
        memory = block(network, parameters, f"encoder.{layer}", memory, None)
    for layer in range(network.layers):
        x = block(network, parameters, f"decoder.{layer}", x, memory)
    return linear(parameters, "output", x).reshape(*target.shape, -1)


def rms_norm(parameters: Parameters, name: str, x: Array) -> Array:
    wide = x.astype(jnp.float32)
    unit = wide * jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + RMS_EPSILON)
    return (unit * parameters[f"{name}.gain"]).astype(x.dtype)


def rotate(network: DecoderNetwork, x: Array) -> Array:
    """Rotary positions for pairs that lie in the two halves of a head. The tables are constants of the program."""
    angles = network.angles()[:, None, :]
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    by_head = x.reshape(-1, network.length, network.heads, network.head_size)
    first, second = jnp.split(by_head.astype(jnp.float32), 2, axis=-1)
    turned = [first * cos - second * sin, first * sin + second * cos]
    return jnp.concatenate([half.astype(x.dtype) for half in turned], axis=-1).reshape(x.shape)


@jax.checkpoint
def swiglu(gate_up: Array) -> Array:
    """The backward pass computes the sigmoid again, which spares it being written and read."""
    gate, up = jnp.split(gate_up, 2, axis=-1)
    return jax.nn.silu(gate) * up


def decoder_block(network: DecoderNetwork, parameters: Parameters, name: str, x: Array) -> Array:
    def project(part: str, x: Array) -> Array:
        return x @ parameters[f"{name}.{part}.weight"].astype(x.dtype)

    normed = rms_norm(parameters, f"{name}.attention_norm", x)
    query, key, value = jnp.split(project("attention.qkv", normed), 3, axis=-1)
    attended = attend(network, [rotate(network, query), rotate(network, key), value], causal=True)
    x = x + project("attention.output", attended)
    normed = rms_norm(parameters, f"{name}.feed_forward_norm", x)
    return x + project("feed_forward.down", swiglu(project("feed_forward.gate_up", normed)))


def decoder(network: DecoderNetwork, dtype: Any, parameters: Parameters, ids: Array) -> Array:
    """The parameters are in `DecoderLayout`."""
    table = parameters["embedding.weight"]
    x = table[ids.reshape(-1)].astype(dtype)
    for layer in range(network.layers):
        x = decoder_block(network, parameters, f"blocks.{layer}", x)
    return (rms_norm(parameters, "norm", x) @ table.astype(dtype).T).reshape(*ids.shape, -1)


def classifier(network: DenseNetwork, dtype: Any, parameters: Parameters, features: Array, key: Any = None) -> Array:
    """With a key, it has dropout."""
    x = features.astype(dtype)
    for layer in range(network.layers):
        x = linear(parameters, str(layer), x)
        x = ACTIVATIONS[network.activation](norm(parameters, f"{layer}_norm", x) if network.norm else x)
        if key is not None:
            is_kept = jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - network.dropout, x.shape)
            x = jnp.where(is_kept, x * (1 / (1 - network.dropout)), 0)
    return linear(parameters, str(network.layers), x)


MODELS: dict[type[Network], Callable[..., Array]] = {
    DenseNetwork: classifier,
    TransformerNetwork: transformer,
    DecoderNetwork: decoder,
}


def logits(network: Network, dtype: Any, parameters: Parameters, *inputs: Array) -> Array:
    return MODELS[type(network)](network, dtype, parameters, *inputs).astype(jnp.float32)


def loss(network: Network, dtype: Any, parameters: Parameters, step: Array, *batch: Array) -> Array:
    *inputs, labels = batch
    if network.dropout:
        inputs.append(jax.random.fold_in(jax.random.key(0), step))
    scores = logits(network, dtype, parameters, *inputs)
    if network.binary:
        return optax.sigmoid_binary_cross_entropy(scores, labels).mean()
    # Indexing the label's score would make the gradient a scatter. This form fuses.
    chosen = (scores * jax.nn.one_hot(labels, scores.shape[-1])).sum(axis=-1)
    return (jax.nn.logsumexp(scores, axis=-1) - chosen).mean()


def probabilities(network: Network, dtype: Any, parameters: Parameters, *inputs: Array) -> Array:
    scores = logits(network, dtype, parameters, *inputs)
    return jax.nn.sigmoid(scores) if network.binary else jax.nn.softmax(scores)
