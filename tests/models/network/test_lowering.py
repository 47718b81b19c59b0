"""The lowered kernel against onnxruntime, on the kinds of graph that a lab exports."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from steadyhand.configs.errors import InputError
from steadyhand.models.network import network as network_module
from steadyhand.models.network.lowering import lower_graph
from steadyhand.models.network.model_file import make_float_tensor_info, make_model, read_model
from steadyhand.models.network.network import Network
from steadyhand.models.network.session import open_session


class GraphBuilder:
    """Builds a graph node by node. An array input becomes a constant; a tuple, a random constant of that shape."""

    def __init__(self, shape=("rows", 8), seed=0):
        self.shape = shape
        self.nodes = []
        self.constants = []
        self.rng = np.random.default_rng(seed)

    def __call__(self, operator, *inputs, **options):
        names = [node_input if isinstance(node_input, str) else self._add_constant(node_input) for node_input in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **options))
        return self.nodes[-1].output[0]

    def _add_constant(self, value):
        if isinstance(value, tuple):
            value = self.rng.normal(0, 0.4, value)
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def build_model(self):
        io_tensors = [make_float_tensor_info("x", self.shape)], [make_float_tensor_info(self.nodes[-1].output[0], None)]
        untyped_graph = helper.make_graph(self.nodes, "lab", *io_tensors, self.constants)
        typed_model = onnx.shape_inference.infer_shapes(
            helper.make_model(untyped_graph, opset_imports=[helper.make_opsetid("", 17)])
        )
        return make_model(typed_model.graph, "test", {"note": [1, "é"]})


def assert_matches_onnxruntime(model, engine):
    network = Network(model)
    session = open_session(model)
    assert network.engine.startswith(engine), network.engine
    for values in np.random.default_rng(99).normal(0, 2, (5, *network.input.shape)).astype(np.float32):
        network.input[...] = values
        network.run()
        (expected,) = session.run(None, {"x": values})
        np.testing.assert_allclose(network.output, expected, atol=2e-5 * max(1, np.abs(expected).max()))


ACTIVATIONS = ["Relu", "LeakyRelu", "PRelu", "Tanh", "Sigmoid", "Elu", "Softplus", "Identity"]


@given(st.lists(st.integers(1, 70), min_size=2, max_size=5), st.sampled_from(ACTIVATIONS), st.integers(0, 99))
def test_any_perceptron_matches_onnxruntime(widths, activation, seed):
    builder = GraphBuilder(("rows", widths[0]), seed)
    tensor_name = "x"
    for m, n in pairwise(widths):
        tensor_name = builder("Gemm", tensor_name, (n, m), (n,), transB=1)
        tensor_name = builder(activation, tensor_name, *([(n,)] if activation == "PRelu" else []))
    builder("Gemm", tensor_name, (widths[-1], 3), (3,))
    assert_matches_onnxruntime(builder.build_model(), "numba")


def build_skip_connection(builder):
    builder(
        "Add", builder("MatMul", builder("Tanh", builder("Add", (40,), builder("MatMul", "x", (8, 40)))), (40, 8)), "x"
    )


def build_normalisation(builder):
    scaled = builder("Mul", (8,), builder("Div", builder("Sub", (8,), "x"), np.arange(1.0, 9.0)))
    builder("Neg", builder("BatchNormalization", scaled, (8,), (8,), (8,), np.full(8, 0.3)))


def build_rearrangement(builder):
    half = builder("Slice", "x", [7], [-100], [1], [-2])
    transposed = builder("Flatten", builder("Transpose", builder("Reshape", "x", [0, 2, -1]), perm=[0, 2, 1]))
    gathered = builder("Unsqueeze", builder("Gather", builder("Squeeze", "x", [0]), [5, 0]), [0])
    builder("Concat", half, builder("Relu", transposed), gathered, (1, 2), axis=-1)


def build_scaled_gemm(builder):
    builder(
        "Gemm",
        "x",
        builder("Transpose", (3, 8)),
        builder("Constant", value_floats=[1.0, 2.0, 3.0]),
        alpha=0.5,
        beta=-2.0,
    )


@pytest.mark.parametrize("build", [build_skip_connection, build_normalisation, build_rearrangement, build_scaled_gemm])
def test_other_affine_operators_are_lowered(build):
    build(builder := GraphBuilder())
    assert_matches_onnxruntime(builder.build_model(), "numba")


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda builder: builder("Sin", "x"), "it uses Sin"),
        (lambda builder: builder("Mul", "x", builder("Relu", "x")), "it uses Mul"),
        (lambda builder: builder("Div", (8,), "x"), "it uses Div"),
        (lambda builder: builder("Relu", builder("MatMul", "x", (8, 3000))), "it has more than"),
    ],
)
def test_any_other_graph_runs_in_onnxruntime(build, reason):
    build(builder := GraphBuilder())
    assert_matches_onnxruntime(builder.build_model(), f"onnxruntime, because {reason}")


def test_incorrect_lowering_is_detected_at_load(monkeypatch):
    right = GraphBuilder(seed=0)
    wrong = GraphBuilder(seed=1)
    build_skip_connection(right), build_skip_connection(wrong)
    monkeypatch.setattr(
        network_module, "lower_graph", lambda graph, shape: lower_graph(wrong.build_model().proto.graph, shape)
    )
    assert_matches_onnxruntime(right.build_model(), "onnxruntime, because the lowered form returned different outputs")


def test_nan_propagates_and_does_not_affect_next_run():
    builder = GraphBuilder()
    builder("MatMul", builder("Relu", builder("MatMul", "x", (8, 5))), (5, 2))
    network = Network(builder.build_model())
    outputs = []
    for value in (1.0, np.nan, 1.0):
        network.input[...] = value
        network.run()
        outputs.append(network.output.copy())
    assert np.isnan(outputs[1]).all()
    np.testing.assert_array_equal(outputs[2], outputs[0])


@pytest.fixture
def model():
    build_skip_connection(builder := GraphBuilder())
    return builder.build_model()


def test_metadata_round_trips_through_file(model, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(model.to_bytes())
    assert read_model(path, "test").metadata == {"format": 1, "kind": "test", "note": [1, "é"]}
    with pytest.raises(InputError, match="holds a test, but a controller is needed"):
        read_model(path, "controller")


def test_a_newer_format_is_refused(model, tmp_path):
    helper.set_model_props(model.proto, {"steadyhand.format": "2"})
    (path := tmp_path / "m.onnx").write_bytes(model.to_bytes())
    with pytest.raises(InputError, match="newer Steadyhand"):
        read_model(path, "test")


def test_external_weights_load_from_any_working_directory(model, tmp_path):
    onnx.save(model.proto, path := tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert_matches_onnxruntime(read_model(path, "test"), "numba")
    (tmp_path / "m.data").unlink()
    with pytest.raises(InputError, match=r"m\.onnx: cannot read the weights"):
        read_model(path, "test")


@given(st.data())
def test_corrupt_file_loads_or_raises_error_with_file_name(tmp_path_factory, draws):
    build_skip_connection(builder := GraphBuilder())
    data = bytearray(builder.build_model().to_bytes())
    data[draws.draw(st.integers(-250, 250))] = draws.draw(st.integers(0, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(data[: draws.draw(st.sampled_from([None, None, None, 0, len(data) // 2]))])
    try:
        assert Network(read_model(path, "test")).output.shape == (1, 8)
    except InputError as error:
        assert "damaged.onnx" in str(error)
