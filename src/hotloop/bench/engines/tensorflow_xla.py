"""TensorFlow at its fastest: whole steps compiled by XLA, with Keras's mixed bf16. fp32 products are TF32."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hotloop.bench.engines.engine import Setup, UnavailableError
from hotloop.bench.engines.peer import DENSE_STEPS_PER_LAUNCH, Peer, is_bound_by_python, steps_per_launch
from hotloop.bench.engines.tensorflow_models import MODELS, named_variables
from hotloop.bench.workloads.catalog import ADAM_BETAS, ADAM_EPSILON
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import Weights


class TensorFlow(Peer):
    def __init__(self, setup: Setup, data: Arrays) -> None:
        if setup.device == "cuda" and not tf.config.list_physical_devices("GPU"):
            raise UnavailableError("this build of TensorFlow cannot use the GPU")
        super().__init__(setup, data)
        self.steps_per_launch = steps_per_launch(self.workload, setup.device)
        if is_bound_by_python(setup):
            self.steps_per_launch = DENSE_STEPS_PER_LAUNCH
        bf16 = "mixed_bfloat16" if self.workload.training else "bfloat16"
        keras.mixed_precision.set_global_policy(bf16 if setup.precision == "bf16" else "float32")
        network = self.workload.network
        self.binary = network.binary
        self.model = MODELS[type(network)](network)
        self.variables = named_variables(self.model)
        settings = {"epsilon": ADAM_EPSILON, "weight_decay": self.workload.weight_decay or None}
        self.optimizer = keras.optimizers.Adam(self.workload.learning_rate, *ADAM_BETAS, **settings)
        self.optimizer.exclude_from_weight_decay([x for x in self.variables.values() if x.ndim == 1])
        if self.workload.training:
            self.optimizer.build(list(self.variables.values()))
        self._steps = tf.function(self.steps, jit_compile=True, autograph=False)
        self._probabilities = tf.function(self.probabilities, jit_compile=True, autograph=False)

    def logits(self, *inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.cast(self.model(inputs[0] if len(inputs) == 1 else list(inputs), training=training), tf.float32)

    def probabilities(self, *inputs: tf.Tensor) -> tf.Tensor:
        return (tf.sigmoid if self.binary else tf.nn.softmax)(self.logits(*inputs))

    def steps(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor) -> tf.Tensor:
        nn = tf.nn
        variables = list(self.variables.values())
        entropy = nn.sigmoid_cross_entropy_with_logits if self.binary else nn.sparse_softmax_cross_entropy_with_logits
        losses = []
        for line in tf.unstack(rows):
            *inputs, labels = (tf.gather(array, line) for array in data)
            with tf.GradientTape() as tape:
                losses.append(tf.reduce_mean(entropy(labels=labels, logits=self.logits(*inputs, training=True))))
            gradients = map(tf.convert_to_tensor, tape.gradient(losses[-1], variables))  # an embedding's is sparse
            self.optimizer.apply(list(gradients), variables)
        return tf.stack(losses)

    def launch(self, rows: tf.Tensor) -> tf.Tensor:
        return self._steps(self.data, rows)

    def infer(self, *inputs: tf.Tensor) -> tf.Tensor:
        return self._probabilities(*inputs)

    def order(self, samples: int, seed: int | None) -> tf.Tensor:
        if seed is None:
            return tf.range(samples, dtype=tf.int64)
        keys = tf.random.stateless_uniform([samples], seed=[seed, 0], dtype=tf.float64)
        return tf.cast(tf.argsort(keys), tf.int64)  # tf.random.shuffle would run on the host

    def load(self, weights: Weights, learning_rate: float) -> None:
        for name, variable in self.variables.items():
            variable.assign(weights[name])
        for variable in self.optimizer.variables:
            variable.assign(tf.zeros_like(variable))
        self.optimizer.learning_rate = learning_rate

    def weights(self) -> Weights:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def updates(self) -> int:
        return int(self.optimizer.iterations.numpy())

    def first_moments(self) -> Weights:
        means = [variable for variable in self.optimizer.variables if variable.name.endswith("momentum")]
        return {name: mean.numpy() for name, mean in zip(self.variables, means, strict=True)}

    def parameter_count(self) -> int:
        return self.model.count_params()

    def upload(self, array: NDArray[Any]) -> tf.Tensor:
        """TensorFlow keeps int32 tensors on the host, so whole numbers go as int64."""
        return tf.identity(array.astype(np.int64) if array.dtype.kind == "i" else array)

    def download(self, array: tf.Tensor) -> NDArray[Any]:
        return array.numpy()

    def concatenate(self, vectors: list[tf.Tensor]) -> tf.Tensor:
        return tf.concat(vectors, axis=0)

    def reshape(self, array: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
        return tf.reshape(array, shape)

    def wait(self, array: tf.Tensor) -> None:
        tf.reshape(array, [-1])[0].numpy()
