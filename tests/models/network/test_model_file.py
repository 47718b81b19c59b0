import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.api.session import read_attachment
from steadyhand.models.network.model_file import read_model
from steadyhand.models.network.session import BoundSession

CASE_DIRECTORY = Path(__file__).parents[2] / "cases" / "onnx"


def evaluate_model(path):
    session = BoundSession(read_model(path, "predictor"))
    session.input[...] = np.random.default_rng(0).normal(0, 0.01, session.input.shape)
    session.run()
    return session.output


@pytest.mark.parametrize("name", ["p-torch-external", "p-double", "c-torch-external"])
def test_attachment_is_self_contained_and_equals_plain_model(tmp_path, name):
    (path := tmp_path / "upload.onnx").write_bytes(read_attachment(CASE_DIRECTORY / f"{name}.onnx"))
    output = evaluate_model(path)
    assert output.dtype == np.float32
    np.testing.assert_allclose(output, evaluate_model(CASE_DIRECTORY / f"{name[0]}-plain.onnx"), rtol=1e-5, atol=1e-9)


def test_missing_external_data_is_named(tmp_path):
    with pytest.raises(Refused, match=r"p-torch-external\.onnx\.data"):
        read_attachment(shutil.copy(CASE_DIRECTORY / "p-torch-external.onnx", tmp_path))


def test_float64_operator_that_onnxruntime_lacks_is_converted(tmp_path):
    graph_text = """<ir_version: 8, opset_import: ["": 17]>
        scale (double[1, 1, 3] x) => (double[1, 1, 3] y) {
            weights = Constant <value = double[1, 1, 1] {2}> ()
            cast_weights = Cast <to = 11> (weights)
            y = Conv (x, cast_weights)
        }"""
    onnx.save(onnx.parser.parse_model(graph_text), path := tmp_path / "double.onnx")
    np.testing.assert_allclose(evaluate_model(path)[0, 0], np.random.default_rng(0).normal(0, 0.02, 3), rtol=1e-6)
