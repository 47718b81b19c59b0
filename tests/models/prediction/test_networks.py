import numpy as np
import pytest
from onnx import helper, numpy_helper

from steadyhand.configs.errors import InputError
from steadyhand.models.network.model_file import make_float_tensor_info, make_model
from steadyhand.models.network.session import open_session
from steadyhand.models.prediction.graph import PredictorGraph
from steadyhand.models.prediction.guard import GuardedPredictor
from steadyhand.models.prediction.registry import make_predictor
from steadyhand.models.prediction.scoring import compute_rms_error_m, forecast_track
from steadyhand.models.prediction.trained import KIND, OnnxPredictor
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.track import Track

torch = pytest.importorskip("torch")

from steadyhand.tools.train.predictor_fit import ARCHITECTURES, fit_predictor  # noqa: E402
from steadyhand.tools.train.predictor_graphs import build_predictor_graph  # noqa: E402

MEAN_M = np.array([0.03, 0.0, -0.02])
DEVIATION_M = np.array([0.001, 0.002, 0.003])


@pytest.mark.parametrize(("method", "steps"), [("tcn", 5), ("lstm", 5), ("lstm", 1), ("transformer", 5)])
def test_graph_matches_pytorch_forecast(method, steps):
    torch.manual_seed(0)
    network = ARCHITECTURES[method](steps)
    z_scores = torch.randn(50, 3)
    graph = PredictorGraph(make_model(build_predictor_graph(network, MEAN_M, DEVIATION_M), KIND, {}), MEAN_M)
    assert graph.is_lowered == (method != "transformer")  # attention runs in onnxruntime
    for end in range(len(graph.positions_m), 51):
        graph.positions_m[:] = z_scores[end - len(graph.positions_m) : end].numpy() * DEVIATION_M + MEAN_M
        graph.run()
    expected = network.compute_forecasts(z_scores, 1)[0].detach().numpy()
    np.testing.assert_allclose((graph.forecast_m - MEAN_M) / DEVIATION_M, expected, atol=1e-4)


def test_modified_lstm_graph_runs_in_onnxruntime():
    model = make_model(build_predictor_graph(ARCHITECTURES["lstm"](5), MEAN_M, DEVIATION_M), KIND, {})
    next(node for node in model.proto.graph.node if node.op_type == "Tanh").op_type = "Relu"
    graph = PredictorGraph(model, MEAN_M)
    graph.positions_m[:] = MEAN_M
    graph.run()
    feed = {"positions": graph.positions_m[None], "state": np.zeros((1, 1500), np.float32)}
    assert not graph.is_lowered and (graph.forecast_m == open_session(model).run(None, feed)[0]).all()


def test_tcn_receptive_field_is_35_frames():
    positions = torch.randn(1, 50, 3, requires_grad=True)
    ARCHITECTURES["tcn"](5).compute_forecasts(positions[0], 1).sum().backward()
    assert positions.grad[0].any(dim=1).nonzero().min() == 50 - 35


def test_tcn_matches_pytorch_dilated_convolutions():
    torch.manual_seed(0)
    network = ARCHITECTURES["tcn"](5)
    positions = torch.randn(50, 3)
    hidden = positions.T
    for layer in network.layers:
        hidden = layer(hidden).relu()
    expected = positions[34:, None] + network.head(hidden.T).unflatten(1, (5, 3))
    np.testing.assert_allclose(network.compute_forecasts(positions, 16).detach(), expected.detach(), atol=1e-5)


@pytest.mark.parametrize("method", ARCHITECTURES)
@pytest.mark.slow
def test_trained_network_handles_different_origin_and_camera_rate(method):
    model = fit_predictor(generate_track(16, 1), method, iteration_scale=0.08)
    for rate_hz in (25, 60):
        shifted_track = generate_track(22, 1, rate_hz=rate_hz)
        shifted_track.position_m[:] += 0.5
        errors_m = [
            compute_rms_error_m(shifted_track, forecast_track(predictor, shifted_track, 0.2), 16 * rate_hz)
            for predictor in (GuardedPredictor(OnnxPredictor(model, rate_hz)), make_predictor("hold", rate_hz))
        ]
        assert errors_m[0] < 0.6 * errors_m[1]


@pytest.mark.slow
def test_training_is_deterministic_and_handles_gap_and_constant_axis():
    track = generate_track(12, 1)
    track_with_gap = Track(track.time_s + 1e6 * (track.time_s > 5), track.position_m * [1, 1, 0])
    first, repeated, other = (
        fit_predictor(track_with_gap, "tcn", seed=seed, iteration_scale=0.01) for seed in (1, 1, 2)
    )
    assert first.to_bytes() == repeated.to_bytes() != other.to_bytes()
    assert first.metadata["validation_error_m"] < 0.003
    with pytest.raises(InputError, match="at least 6 s"):
        fit_predictor(track.take_first(100), "tcn")


def write_linear_model(path, matrix, axis_count=3):
    """Write a user's graph without metadata, in which each forecast is a weighted sum of the window."""
    steps, frame_count = np.shape(matrix)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["weights", "past"], ["future"])],
        "own",
        [make_float_tensor_info("past", ("batch", frame_count, axis_count))],
        [make_float_tensor_info("future", ("batch", steps, axis_count))],
        [numpy_helper.from_array(np.float32(matrix), "weights")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())
    return str(path)


def test_user_graph_without_metadata_loads(tmp_path):
    predictor = make_predictor(
        write_linear_model(tmp_path / "line.onnx", [[-step, 1 + step] for step in (1, 2, 3, 4)]), 10
    )
    ramp = Track(np.arange(50) / 10, np.outer(np.arange(50), [1e-3, 0, -2e-3]))
    assert compute_rms_error_m(ramp, forecast_track(predictor, ramp, 0.15), 20) < 1e-6


def test_graph_with_wrong_input_shape_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"flat.onnx: its input must be \(1, N, 3\)"):
        make_predictor(write_linear_model(tmp_path / "flat.onnx", [[0, 1]], axis_count=2), 25)
