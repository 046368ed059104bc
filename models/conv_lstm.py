"""The convolutional LSTM of Shi et al. 2015, in three dimensions."""

import torch
from torch import Tensor, nn

from pgssd.models.network import Convolution, channels_last


class ConvLSTM(nn.Module):
    """Runs forward through (batch, pass, channel, slice, row, column), and returns every hidden state."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.gates = Convolution(channels + hidden, 4 * hidden)

    def forward(self, sequence: Tensor) -> Tensor:
        batch, _, _, *shape = sequence.shape
        state = cell = channels_last(sequence.new_zeros(batch, self.hidden, *shape))
        states = []
        for step in sequence.unbind(1):
            gates = self.gates(channels_last(torch.cat([step, state], dim=1)))
            keep, admit, emit, _ = gates.sigmoid().chunk(4, dim=1)
            cell = keep * cell + admit * channels_last(gates[:, -self.hidden :]).tanh()
            state = emit * cell.tanh()
            states.append(state.movedim(1, -1))
        return torch.stack(states, dim=1).movedim(-1, 2)
