"""Test negative log-likelihood of each contender on the simulation tasks."""

from benchmarks import store
from benchmarks.contenders import CONTENDERS, Sbi
from benchmarks.tasks import Task


def score(contender: str, name: str, task: Task, rows: int, seed: int) -> None:
    """Fit and score once. A peer's stored score is kept, since its fit can take minutes."""
    section, key = f"accuracy-{contender}", f"{name}/{rows}/{seed}"
    if contender != "switchflow" and key in store.read(section):
        return
    model = CONTENDERS[contender](*task.training_rows(rows, seed), task.bounds, seed)
    x, y = task.test_rows()
    figures = {"nll": -float(model.log_prob(x, y).mean())}
    if contender == "nsf" and isinstance(model, Sbi) and task.bounds:
        figures["corrected_nll"] = figures["nll"] + model.log_acceptance(y, task.bounds)
    store.record(section, key, figures)
