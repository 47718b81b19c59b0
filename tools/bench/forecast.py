"""One forecast by the paper's networks: Steadyhand's ONNX runner against the original PyTorch modules."""

import numpy as np

from ...models.network.model_file import make_model
from ...models.prediction.graph import PredictorGraph
from ...models.prediction.trained import KIND
from ..train.checks import require_torch
from .measure import BenchmarkResult, compare_back_to_back, compare_periodic

_PEER_NAME = "PyTorch, one thread"
_FRAME_PERIOD_S = 0.04


def run() -> list[BenchmarkResult]:
    require_torch()
    return [*_compare_with_pytorch("lstm", "forecast"), *_compare_with_pytorch("tcn", "forecast tcn")]


def _compare_with_pytorch(method: str, name: str) -> list[BenchmarkResult]:
    """Both take and return NumPy arrays in metres. The weights are random, which does not affect the timing."""
    import torch

    from ..train.predictor_fit import ARCHITECTURES, PAPER_STEPS
    from ..train.predictor_graphs import build_predictor_graph
    from ..train.predictor_networks import LSTM_UNITS

    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = ARCHITECTURES[method](PAPER_STEPS).eval()
    mean_m, deviation_m = np.array([[0.3, 0.0, 0.2], [0.001, 0.002, 0.001]], np.float32)
    graph = PredictorGraph(make_model(build_predictor_graph(network, mean_m, deviation_m), KIND, {}), mean_m)
    graph.positions_m[:] = np.random.default_rng(0).normal(mean_m, deviation_m, graph.positions_m.shape)
    state = torch.zeros(1, LSTM_UNITS), torch.zeros(1, LSTM_UNITS)

    def run_pytorch() -> np.ndarray:
        nonlocal state
        normalized_positions = torch.from_numpy((graph.positions_m - mean_m) / deviation_m)
        if method == "lstm":
            forecast, state = network(normalized_positions, state)
        else:
            forecast = network(normalized_positions[None])[0]
        return forecast.numpy() * deviation_m + mean_m

    with torch.inference_mode():
        for _ in range(20):
            graph.run()
            np.testing.assert_allclose(graph.forecast_m, run_pytorch().reshape(-1, 3), rtol=0, atol=1e-6)
        return [
            compare_back_to_back(name, graph.run, run_pytorch, _PEER_NAME),
            compare_periodic(f"{name} at 25 Hz", graph.run, run_pytorch, _PEER_NAME, _FRAME_PERIOD_S, call_count=10),
        ]
