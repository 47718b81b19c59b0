"""The SOAP optimiser: Adam in the eigenbasis of each layer's gradient covariance (Vyas et al., arXiv:2409.11321)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

_MOMENTUM = 0.9
_DECAY = 0.95  # of the variances and the covariances
_EPSILON = 1e-12
_EARLY_REFRESH_STEPS = (4, 10)
_NARROW_WIDTH = 128
_MAX_ROTATED_WIDTH = 256  # rotating a wider side costs more time than it saves


class Soap:
    """`layers` holds each layer's parameters, which are stacked as the rows of one matrix for each network.

    A parameter's shape is (networks, rows, outputs), or (networks,) for a single row and output.
    """

    def __init__(self, layers: Sequence[Sequence[Tensor]]) -> None:
        self._layers = [_Layer(parameters) for parameters in layers]
        self._step_index = 0

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float) -> None:
        for layer in self._layers:
            layer.apply_gradient(self._step_index, learning_rate)
        self._step_index += 1


class _Layer:
    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = parameters
        self._blocks = [tensor.detach().view(len(tensor), -1, tensor.shape[2:].numel()) for tensor in parameters]
        self._momentum = torch.zeros_like(torch.cat(self._blocks, 1))
        self._variance = torch.zeros_like(self._momentum)
        shape = self._momentum.shape
        self._covariances = {
            axis: torch.zeros(shape[0], shape[axis], shape[axis])
            for axis in (1, 2)
            if shape[axis] <= _MAX_ROTATED_WIDTH
        }
        self._bases: dict[int, Tensor] = {}
        # An eigendecomposition's cost is cubic in the width, so a wide layer's statistics are updated less often.
        self._covariance_interval, self._refresh_interval = (2, 10) if max(shape) <= _NARROW_WIDTH else (4, 20)

    def apply_gradient(self, step_index: int, learning_rate: float) -> None:
        gradients = [cast(Tensor, parameter.grad) for parameter in self._parameters]
        gradient = torch.cat([part.view_as(block) for part, block in zip(gradients, self._blocks, strict=True)], 1)
        if step_index < _EARLY_REFRESH_STEPS[-1] or step_index % self._covariance_interval == 0:
            for axis, covariance in self._covariances.items():
                rows = gradient.transpose(1, axis)
                covariance.baddbmm_(rows, rows.mT, beta=_DECAY)
        if step_index in _EARLY_REFRESH_STEPS or step_index % self._refresh_interval == 0:
            momentum = self._rotate_from_eigenbasis(self._momentum)
            self._bases = {axis: torch.linalg.eigh(covariance)[1] for axis, covariance in self._covariances.items()}
            self._momentum = self._rotate_to_eigenbasis(momentum)
        gradient = self._rotate_to_eigenbasis(gradient)
        self._momentum.lerp_(gradient, 1 - _MOMENTUM)
        self._variance.lerp_(gradient * gradient, (1 - _DECAY) / (1 - _DECAY ** (step_index + 1)))
        update = self._rotate_from_eigenbasis(self._momentum / self._variance.sqrt().add_(_EPSILON))
        for block, rows in zip(self._blocks, update.split([block.shape[1] for block in self._blocks], 1), strict=True):
            block.sub_(rows, alpha=learning_rate)

    def _rotate_to_eigenbasis(self, matrix: Tensor) -> Tensor:
        for axis, basis in self._bases.items():
            matrix = basis.mT.bmm(matrix) if axis == 1 else matrix.bmm(basis)
        return matrix

    def _rotate_from_eigenbasis(self, matrix: Tensor) -> Tensor:
        for axis, basis in self._bases.items():
            matrix = basis.bmm(matrix) if axis == 1 else matrix.bmm(basis.mT)
        return matrix
