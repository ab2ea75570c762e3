from gnnkernels.nn.pool.scored import ScoredPooling
from gnnkernels.nn.pool.select import Activation, SelectTopK


class TopKPooling(ScoredPooling):
    """The pool of Gao and Ji, "Graph U-Nets" (ICML 2019): each graph keeps the nodes that score highest.

        score = nonlinearity(x p / |p|),   out = (multiplier * score * x)[kept]

    Arguments and state_dict keys are PyG's.

    Args:
        ratio: the share of each graph's nodes to keep, rounded up; or, from 1 on, their number.
        min_score: ignore `ratio`, score by each graph's softmax of `x p`, and keep the nodes above this. A graph always
            keeps its best node.
        nonlinearity: a function, or the name of an activation in `torch.nn`.
    """

    def __init__(
        self,
        in_channels: int,
        ratio: float | None = 0.5,
        min_score: float | None = None,
        multiplier: float = 1.0,
        nonlinearity: Activation = "tanh",
    ) -> None:
        super().__init__(in_channels, ratio, min_score, multiplier)
        self.select = SelectTopK(in_channels, ratio, min_score, nonlinearity)
        self.reset_parameters()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._settings()})"
