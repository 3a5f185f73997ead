"""A tanh that Inductor fuses. The C library's takes longer than a 64-wide layer's product."""

from functools import reduce

from torch import Tensor

# tanh x = x P(x^2) / Q(x^2), from the highest power down. A minimax fit from 0 to 9, past which
# float32's tanh is 1. Computed in float32, its relative error is below 4e-7.
P = (1.34198261e-08, 2.06612658e-05, 0.00349899614, 0.133839801, 1.0)
Q = (7.80473101e-07, 0.000329103874, 0.0258902069, 0.46717301, 1.0)


def rational_tanh(x: Tensor) -> Tensor:
    x = x.clamp(-9, 9)
    square = x * x
    p, q = (
        reduce(lambda sum, c: sum * square + c, cs[2:], cs[0] * square + cs[1]) for cs in (P, Q)
    )
    return _stored((x * p / q).clamp(-1, 1))


def tanh_backward(gradient: Tensor, result: Tensor) -> Tensor:
    return _stored(gradient * (1 - result * result))


def _stored(x: Tensor) -> Tensor:
    """Or Inductor would compute it again in each loop that reads it."""
    return x.as_strided(x.shape, x.stride())
