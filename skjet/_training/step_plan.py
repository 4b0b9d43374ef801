"""Whether a fit's step is compiled, and whether it is recorded."""

import warnings
from typing import Any, NamedTuple

from skorch.callbacks import Callback, GradientNormClipping

from skjet._training import user_callbacks
from skjet._training.optimizers import takes_rates_as_tensors
from skjet.nn.batch import JetBatch
from skjet.tasks import ParticleTask

# Recording a shape costs a few steps, and compiling a network about a minute.
MIN_STEPS_TO_RECORD, MIN_STEPS_TO_COMPILE = 200, 20_000


class StepPlan(NamedTuple):
    compiles: bool = False
    records: bool = False


def plan_step(net: Any, jets: JetBatch) -> StepPlan:
    """It follows from the whole fit's settings, so a resumed fit has the same batches."""
    if net.compile == "auto":
        # Python that counts, or draws from NumPy, would silently stop doing so in a recording.
        if not _is_all_skjets(net, jets):
            return StepPlan()
        records = net.n_steps >= MIN_STEPS_TO_RECORD and not _obstacle(net)
        return StepPlan(net.n_steps >= MIN_STEPS_TO_COMPILE, records)
    if net.compile == "graphs" and (obstacle := _obstacle(net)):
        message = f"compile='graphs' only compiles this fit, without CUDA graphs: {obstacle}."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return StepPlan(compiles=True)
    return StepPlan(bool(net.compile), net.compile == "graphs")


def paired_collections(net: Any, jets: JetBatch) -> list[str]:
    """Of several collections, those whose own pairs a task forms."""
    tasks = [task for task in tasks_of(net) if isinstance(task, ParticleTask) and task.on_pairs]
    return sorted({task.collection for task in tasks}) if len(jets.collections) > 1 else []


def tasks_of(net: Any) -> list[Any]:
    return [net.criterion_.main, *net.criterion_.tasks.values()]


def _is_all_skjets(net: Any, jets: JetBatch) -> bool:
    parts = [*net.module_.modules(), *tasks_of(net)]
    if not all(type(part).__module__.startswith(("skjet.", "torch.nn.")) for part in parts):
        return False
    formulas = filter(None, jets.pair_formulas.values())
    return all(getattr(f, "__module__", "").startswith("skjet.physics.") for f in formulas)


def _obstacle(net: Any) -> str | None:
    if not takes_rates_as_tensors(net.optimizer_):
        return "only the optimisers 'adam', 'adamw', 'lion' and 'muon' can be recorded"
    if (columns := net.module_.backbone_columns) and len(columns.features) > 1:
        return "inputs were added to a network of several collections"
    for callback in map(user_callbacks.unnamed, net.callbacks or ()):
        if _may_reach_into_steps(callback):
            return f"the callback {type(callback).__name__} acts on each step"
    return None


def _may_reach_into_steps(callback: Any) -> bool:
    """A replay leaves no gradients behind, and would miss a change to the network."""
    for name in ("on_batch_begin", "on_grad_computed", "on_batch_end"):
        hook = getattr(getattr(callback, name), "__func__", None)
        if hook in (getattr(Callback, name), GradientNormClipping.on_grad_computed):
            continue
        known = getattr(hook, "__module__", "").startswith(("skorch.", "skjet."))
        if name == "on_grad_computed" or not known:
            return True
    return False
