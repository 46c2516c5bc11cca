"""Where a run stands, apart from its tensors."""

from pydantic import BaseModel

from minbert_hf.evaluation.record import DevScores


class MeanLosses(BaseModel):
    """The running mean of each loss, by the name of its task or objective."""

    totals: dict[str, tuple[float, int]] = {}  # the sum of the rows' losses, and their number

    def add(self, name: str, loss: float, rows: int) -> None:
        """Count a batch of `rows` whose mean `loss` belongs to `name`."""
        total, count = self.totals.get(name, (0.0, 0))
        self.totals[name] = (total + loss * rows, count + rows)

    def means(self) -> dict[str, float]:
        """Over all rows so far."""
        return {name: total / count for name, (total, count) in self.totals.items()}


class State(BaseModel):
    """A checkpoint stores this as JSON, so a change to it is a new format."""

    step: int = 0  # how many are done
    tokens: int = 0
    seconds: float = 0.0
    history: list[DevScores] = []
    recent: MeanLosses = MeanLosses()  # since the last evaluation
    overall: MeanLosses = MeanLosses()  # since the start; kept only under `loss_weights: balanced`
    scaler: dict[str, float | int] = {}  # the state of fp16's loss scaling
