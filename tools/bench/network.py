"""The shipped student networks: Steadyhand's kernel against onnxruntime with I/O binding, on the same input."""

import numpy as np

from ...models.continuum.student import CONTROLLER_KIND, DEFAULT_MODEL_PATH
from ...models.network.model_file import read_model
from ...models.network.network import Network
from ...models.network.session import BoundSession
from .measure import BenchmarkResult, compare_back_to_back, compare_periodic

_PEER_NAME = "onnxruntime with I/O binding, one thread"


def run() -> list[BenchmarkResult]:
    model = read_model(DEFAULT_MODEL_PATH, CONTROLLER_KIND)
    network = Network(model)
    session = BoundSession(model)
    for engine in (network, session):
        engine.input[...] = [0.35, 0.0, 0.1, 0.14, 0.05, -0.02, 0.3, -0.4]
        engine.run()
    np.testing.assert_allclose(network.output, session.output, rtol=1e-3)
    return [
        compare_periodic("network", network.run, session.run, _PEER_NAME),
        compare_back_to_back("network-warm", network.run, session.run, _PEER_NAME),
    ]
