"""The paper's two networks, and the transformer that it proposes as future work, in PyTorch.

All take z-scored positions, and learn the displacement from the latest.
"""

import numpy as np
import torch
from torch import Tensor, nn

TCN_FRAMES = 35
_TCN_DILATIONS = (1, 4, 12)  # with kernels of 3, these span exactly 35 frames
_TCN_CHANNELS = 25
LSTM_UNITS = 300
_LSTM_WARM_UP_STEPS = 16  # steps after a zero state that the loss excludes
TRANSFORMER_FRAMES = 36
_FRAMES_PER_TOKEN = 3
_TOKEN_WIDTH = 32

LstmState = tuple[Tensor, Tensor]


class Tcn(nn.Module):
    batch_size = 128
    iterations = 3000
    learning_rate = 3e-3

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.example_length = TCN_FRAMES + steps
        self.layers = nn.ModuleList(
            nn.Conv1d(_TCN_CHANNELS if dilation > 1 else 3, _TCN_CHANNELS, 3, dilation=dilation)
            for dilation in _TCN_DILATIONS
        )
        self.head = nn.Linear(_TCN_CHANNELS, 3 * steps)
        self.taps = np.zeros(1, int)
        """The 27 frames of a window that its forecast depends on, in the order that the layers combine them."""
        for dilation in reversed(_TCN_DILATIONS):
            self.taps = (self.taps[:, None] + dilation * np.arange(3)).ravel()

    def forward(self, windows: Tensor) -> Tensor:
        """From (batch, TCN_FRAMES, 3), the (batch, steps, 3) positions that follow.

        The last output depends on 3 outputs of the previous layer, and those on 9, so only these are computed.
        """
        hidden = windows[:, self.taps]
        for weights, biases in self.get_layer_matrices():
            hidden = torch.addmm(biases, hidden.reshape(-1, len(weights)), weights).relu()
        return windows[:, -1:] + self.head(hidden).unflatten(1, (self.steps, 3))

    def get_layer_matrices(self) -> list[tuple[Tensor, Tensor]]:
        """Return each convolution's weights as a matrix over three taps' channels, and its biases."""
        return [(layer.weight.permute(2, 1, 0).flatten(0, 1), layer.bias) for layer in self.layers]

    def compute_loss(self, noisy: Tensor, clean: Tensor) -> Tensor:
        return (self(noisy[:, :TCN_FRAMES]) - clean[:, TCN_FRAMES:]).square().mean()

    def compute_forecasts(self, positions: Tensor, forecast_count: int) -> Tensor:
        """Return (forecast_count, steps, 3): the forecasts made at the last `forecast_count` of `positions`."""
        return self(positions.unfold(0, TCN_FRAMES, 1)[-forecast_count:].transpose(1, 2))


class Transformer(nn.Module):
    """An encoder over groups of consecutive frames. The head reads the latest group's token."""

    batch_size = 64
    iterations = 600
    learning_rate = 3e-3

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.example_length = TRANSFORMER_FRAMES + steps
        self.embedding = nn.Linear(3 * _FRAMES_PER_TOKEN, _TOKEN_WIDTH)
        token_count = TRANSFORMER_FRAMES // _FRAMES_PER_TOKEN
        self.position_encoding = nn.Parameter(0.1 * torch.randn(token_count, _TOKEN_WIDTH))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    _TOKEN_WIDTH, nhead=2, dim_feedforward=64, dropout=0.0, batch_first=True, norm_first=True
                )
                for _ in range(2)
            )
        )
        self.head = nn.Linear(_TOKEN_WIDTH, 3 * steps)

    def forward(self, windows: Tensor) -> Tensor:
        """From (batch, TRANSFORMER_FRAMES, 3), the (batch, steps, 3) positions that follow."""
        tokens = self.embedding(windows.reshape(len(windows), -1, 3 * _FRAMES_PER_TOKEN)) + self.position_encoding
        return windows[:, -1:] + self.head(self.layers(tokens)[:, -1]).unflatten(1, (self.steps, 3))

    def compute_loss(self, noisy: Tensor, clean: Tensor) -> Tensor:
        return (self(noisy[:, :TRANSFORMER_FRAMES]) - clean[:, TRANSFORMER_FRAMES:]).square().mean()

    def compute_forecasts(self, positions: Tensor, forecast_count: int) -> Tensor:
        return self(positions.unfold(0, TRANSFORMER_FRAMES, 1)[-forecast_count:].transpose(1, 2))


class Lstm(nn.Module):
    batch_size = 12
    iterations = 600
    learning_rate = 5e-3

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.example_length = 64
        self.lstm = nn.LSTM(3, LSTM_UNITS, batch_first=True)
        self.head = nn.Linear(LSTM_UNITS, 3)

    def forward(self, position: Tensor, state: LstmState) -> tuple[Tensor, LstmState]:
        """Roll out (batch, steps, 3) from `position`, (batch, 3). The returned state includes only the real sample."""
        lstm = self.lstm
        forecast = [position]
        states = [state]
        for _ in range(self.steps):
            states.append(torch.lstm_cell(forecast[-1], states[-1], *lstm.all_weights[0]))
            forecast.append(forecast[-1] + self.head(states[-1][0]))
        return torch.stack(forecast[1:], dim=1), states[1]

    def compute_loss(self, noisy: Tensor, clean: Tensor) -> Tensor:
        next_positions = noisy[:, :-1] + self.head(self.lstm(noisy[:, :-1])[0])
        return (next_positions - clean[:, 1:])[:, _LSTM_WARM_UP_STEPS:].square().mean()

    def compute_forecasts(self, positions: Tensor, forecast_count: int) -> Tensor:
        states = [tuple(part[0] for part in self.lstm(positions[None, :-forecast_count])[1])]
        for position in positions[-forecast_count:-1]:
            states.append(torch.lstm_cell(position[None], states[-1], *self.lstm.all_weights[0]))
        hidden, cell = (torch.cat(parts) for parts in zip(*states, strict=True))
        return self(positions[-forecast_count:], (hidden, cell))[0]


type PredictorNetwork = Lstm | Tcn | Transformer
