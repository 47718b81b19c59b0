"""The paper's multilayer perceptrons: training by Eq 36, and export."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ...models.kernel import Array
from ...models.network.model_file import make_float_tensor_info
from ..progress import ProgressCallback
from .sampling import ControlSamples
from .soap import Soap

BATCH_SIZE = 256
ALPHA = 0.999
"""Eq 36's weight on the output. The paper omits it; the embedding's error is far larger, so 1 - ALPHA is small."""
_EMBEDDING_LAYER = 2  # the third hidden layer


@dataclass(frozen=True)
class PerceptronSpec:
    hidden_widths: tuple[int, ...]
    peak_learning_rate: float
    linear_embedding: bool = False
    initial_slope: float = 0.7  # the feedback is nearly linear, so start near a linear network


TEACHER = PerceptronSpec((200, 100, 50), 3e-3)  # Table 1
STUDENT = PerceptronSpec((25, 25, 50, 25, 25), 5e-3, linear_embedding=True)  # Tables 2 and 3
# For several links. The gains are even functions of the bends, so these start as ReLU networks.
GAIN_TEACHER = PerceptronSpec((200, 100, 64), 5e-3, initial_slope=0.0)
GAIN_STUDENT = PerceptronSpec((64, 64, 64), 1e-2, initial_slope=0.0)


class Adam:
    """PyTorch's Adam, with the interface of `Soap`."""

    def __init__(self, layers: Sequence[Sequence[Tensor]]) -> None:
        self._optimiser = torch.optim.Adam(chain(*layers), betas=(0.9, 0.99), fused=True)

    def apply_gradients(self, learning_rate: float) -> None:
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()


class Perceptrons(nn.Module):
    """Independent networks of one shape, each with a subset of the outputs, stacked only to train in one pass."""

    def __init__(self, spec: PerceptronSpec, network_count: int, samples: ControlSamples) -> None:
        super().__init__()
        self._spec = spec
        self.samples = samples
        self.network_count = network_count
        self._input_mean = samples.inputs.mean(axis=0)
        self._output_mean = samples.outputs.mean(axis=0)
        # Symmetry makes some columns constant. Such an input is not scaled, and such an output gets a near-zero scale.
        input_std = samples.inputs.std(axis=0)
        output_std = samples.outputs.std(axis=0)
        self._input_std = np.where(input_std > 0, input_std, 1.0)
        self._output_std = np.maximum(output_std, 1e-9 * output_std.max())
        widths = (samples.inputs.shape[1], *spec.hidden_widths, samples.outputs.shape[1] // network_count)
        self.weights = nn.ParameterList(torch.randn(network_count, m, n) / math.sqrt(m) for m, n in pairwise(widths))
        self.weights[0].data[:, input_std == 0] = 0.0  # these get no gradient, so the input is ignored at run time too
        self.biases = nn.ParameterList(torch.randn(network_count, 1, n) / 10 for n in widths[1:])
        # One slope for each layer of each network, which is what the paper's parameter counts imply.
        self.slopes = nn.ParameterDict(
            {
                str(layer): nn.Parameter(torch.full((network_count,), spec.initial_slope))
                for layer in range(len(spec.hidden_widths))
                if not (spec.linear_embedding and layer == _EMBEDDING_LAYER)
            }
        )

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def normalise_inputs(self, inputs: Array) -> Tensor:
        return torch.tensor((inputs - self._input_mean) / self._input_std, dtype=torch.float32)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normalised outputs and the embeddings, each concatenated across the networks."""
        values = embedding = inputs.expand(self.network_count, -1, -1)
        for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(biases, values, weights)
            if str(layer) in self.slopes:
                # As PReLU, whose own gradient is several times slower on a CPU.
                values = torch.lerp(values.relu(), values, self.slopes[str(layer)].view(-1, 1, 1))
            if layer == _EMBEDDING_LAYER:
                embedding = values
        return values.transpose(0, 1).flatten(1), embedding.transpose(0, 1).flatten(1)

    def fit(
        self,
        steps: int,
        report_progress: ProgressCallback,
        teacher: Perceptrons | None = None,
        optimiser_class: type[Adam | Soap] = Adam,
    ) -> Perceptrons:
        """Train with a short warm-up of the learning rate, and then a cosine decay."""
        compute_loss, loss_layers = self._build_loss(teacher)
        layers = [*zip(self.weights, self.biases, strict=True), tuple(self.slopes.values()), *loss_layers]
        optimiser = optimiser_class(layers)
        for step in range(steps):
            fraction = step / steps
            for parameter in chain(*layers):
                parameter.grad = None
            loss = compute_loss(torch.randint(len(self.samples.inputs), (BATCH_SIZE,)))
            loss.backward()
            optimiser.apply_gradients(
                self._spec.peak_learning_rate * min(1, 0.1 + 30 * fraction) * math.cos(fraction * math.pi / 2) ** 2
            )
            if step % 100 == 0:
                report_progress(fraction, f"loss {loss.item():.1e}")
        return self

    def _build_loss(self, teacher: Perceptrons | None) -> tuple[Callable[[Tensor], Tensor], list[Sequence[Tensor]]]:
        """Return the loss as a function of sample indices, and the loss's own trainable layers."""
        samples = self.samples
        inputs = self.normalise_inputs(samples.inputs)
        anchors = None if samples.anchors is None else self.normalise_inputs(samples.anchors)
        centred = samples.outputs - (self._output_mean if anchors is None else 0)
        targets = torch.tensor(centred / self._output_std, dtype=torch.float32)
        error_scales = self._output_std if samples.error_scales is None else samples.error_scales
        loss_weights = torch.tensor(self._output_std / error_scales, dtype=torch.float32).expand_as(targets)
        projection: Sequence[Tensor] = ()
        if teacher:
            with torch.no_grad():
                teacher_embeddings = torch.cat([teacher(rows)[1] for rows in inputs.split(4096)])
            if teacher.network_count != self.network_count:  # case 3: the teachers' embedding is twice as wide
                teacher_width = teacher_embeddings.shape[1]
                width = teacher_width * self.network_count // teacher.network_count
                projection = (
                    nn.Parameter(torch.randn(1, width, teacher_width) / math.sqrt(3 * width)),
                    nn.Parameter(torch.zeros(1, 1, teacher_width)),
                )

        def compute_loss(rows: Tensor) -> Tensor:
            outputs, embedding = self(inputs[rows] if anchors is None else torch.cat([inputs[rows], anchors[rows]]))
            predictions = outputs if anchors is None else outputs[:BATCH_SIZE] - outputs[BATCH_SIZE:]
            error = ((predictions - targets[rows]) * loss_weights[rows]).square().mean()
            if not teacher:
                return error
            embedding = embedding[:BATCH_SIZE]
            if projection:
                embedding = embedding @ projection[0][0] + projection[1][0]
            return ALPHA * error + (1 - ALPHA) * nn.functional.mse_loss(embedding, teacher_embeddings[rows])

        return compute_loss, [projection] if projection else []

    def build_graph(self, name: str, output: str, output_map: Array | None = None) -> onnx.GraphProto:
        """Return the networks as an ONNX graph that includes normalisation and takes any number of SI rows.

        Each row of outputs is multiplied by `output_map`, a square matrix, if that is given.
        """
        nodes = []
        constants = []

        def add_node(operator: str, source: str, target: str, **values: Tensor | Array) -> str:
            for key, value in values.items():
                array = value.detach().numpy() if isinstance(value, Tensor) else value
                constants.append(numpy_helper.from_array(array.astype(np.float32), f"{target}.{key}"))
            nodes.append(helper.make_node(operator, [source, *(f"{target}.{key}" for key in values)], [target]))
            return target

        input_name = add_node(
            "Div", add_node("Sub", "state", "centred", mean=self._input_mean), "normalised", spread=self._input_std
        )
        output_names = []
        for network_index in range(self.network_count):
            value_name = input_name
            for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
                label = f"network{network_index + 1}.layer{layer + 1}"
                value_name = add_node(
                    "Gemm", value_name, label, weights=weights[network_index], biases=biases[network_index, 0]
                )
                if str(layer) in self.slopes:
                    value_name = add_node(
                        "PRelu", value_name, f"{label}.prelu", slope=self.slopes[str(layer)][network_index, None]
                    )
            output_names.append(value_name)
        nodes.append(helper.make_node("Concat", output_names, ["merged"], axis=1))
        scaled_name = add_node("Mul", "merged", "scaled", spread=self._output_std)
        add_node("Add", scaled_name, output if output_map is None else "unmapped", mean=self._output_mean)
        if output_map is not None:
            add_node("MatMul", "unmapped", output, matrix=output_map)
        inputs = [make_float_tensor_info("state", ["rows", len(self._input_mean)])]
        return helper.make_graph(
            nodes, name, inputs, [make_float_tensor_info(output, ["rows", len(self._output_mean)])], constants
        )


def seed_torch(seed: int) -> None:
    """Use one thread: the matrices are too small to gain from more, and the result then depends only on `seed`."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
