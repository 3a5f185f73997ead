"""`Actions.decode` in torch, for the exported policy and for batched simulators."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from refrl.envs.spaces import Actions


class Decoder(nn.Module):
    def __init__(self, actions: Actions, device: torch.device) -> None:
        super().__init__()
        self._actions = actions
        self._dtype = torch.from_numpy(np.empty(0, actions.space.dtype)).dtype
        for name in ("scale", "center", "low", "high") if actions.is_continuous else ("start",):
            bound = torch.tensor(getattr(actions, name))
            narrow = device.type == "mps" and bound.is_floating_point()  # it has no float64
            self.register_buffer(name, (bound.float() if narrow else bound).to(device))

    def decode(self, action: Any) -> Tensor:
        if self._actions.is_continuous:
            action = action * self.scale + self.center
            action = (action.round() if self._actions.rounds else action).clamp(self.low, self.high)
        else:
            action = action + self.start
        return action.to(self._dtype).reshape(-1, *(self._actions.space.shape or ()))
