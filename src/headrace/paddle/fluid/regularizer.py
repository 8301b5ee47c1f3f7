"""Weight decay, under its 1.x keyword."""

import paddle

from headrace.paddle.fluid.names import refuse_others

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


class L1Decay(paddle.regularizer.L1Decay):  # type: ignore[misc]
    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


class L2Decay(paddle.regularizer.L2Decay):  # type: ignore[misc]
    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


L1DecayRegularizer, L2DecayRegularizer = L1Decay, L2Decay

refuse_others(__name__)
