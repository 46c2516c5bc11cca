"""Where a run stands, apart from its tensors."""

from pydantic import BaseModel

from minbert_hf.evaluation.record import DevScores


class MeanLosses(BaseModel):
    totals: dict[str, tuple[float, int]] = {}  # by task or objective: the sum of the rows' losses, and their number

    def add(self, group: str, loss: float, rows: int) -> None:
        total, count = self.totals.get(group, (0.0, 0))
        self.totals[group] = total + loss * rows, count + rows

    def means(self) -> dict[str, float]:
        return {group: total / count for group, (total, count) in self.totals.items()}


class State(BaseModel):
    step: int = 0  # how many are done
    tokens: int = 0
    seconds: float = 0.0
    history: list[DevScores] = []
    recent: MeanLosses = MeanLosses()  # since the last evaluation
    overall: MeanLosses = MeanLosses()
    scaler: dict[str, float | int] = {}
