"""Conditional sampling with exact flows of the one-neuron ODE x' = w (a.x + b)_+."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from switchflow.constructions.choice import construct as construct
    from switchflow.constructions.compiled import from_map as from_map
    from switchflow.constructions.conditional import from_density as from_density
    from switchflow.constructions.convergence import convergence as convergence
    from switchflow.fitting.fit import fit as fit
    from switchflow.fitting.joint import fit_joint as fit_joint
    from switchflow.flow import blocks as blocks
    from switchflow.flow.control import Control as Control
    from switchflow.inference.evaluation import CallError as CallError
    from switchflow.inference.likelihood import NotConverged as NotConverged
    from switchflow.inference.likelihood import from_likelihood as from_likelihood
    from switchflow.inference.simulation.infer import infer as infer
    from switchflow.inference.simulation.plausibility import plausibility as plausibility
    from switchflow.maps.error import measure as measure
    from switchflow.maps.rearrangement import knothe_rosenblatt as knothe_rosenblatt
    from switchflow.sampler.calibration import check as check
    from switchflow.sampler.joint.sampler import JointSampler as JointSampler
    from switchflow.sampler.loading import load as load
    from switchflow.sampler.posterior import Posterior as Posterior
    from switchflow.sampler.sampler import Sampler as Sampler
    from switchflow.sampler.simulated import SimulatedPosterior as SimulatedPosterior

# Names load on first use, so that drawing never waits for the libraries that fitting needs.
_HOMES = {
    "CallError": "inference.evaluation",
    "Control": "flow.control",
    "NotConverged": "inference.likelihood",
    "Posterior": "sampler.posterior",
    "JointSampler": "sampler.joint.sampler",
    "Sampler": "sampler.sampler",
    "SimulatedPosterior": "sampler.simulated",
    "blocks": "flow",
    "check": "sampler.calibration",
    "construct": "constructions.choice",
    "convergence": "constructions.convergence",
    "fit": "fitting.fit",
    "fit_joint": "fitting.joint",
    "from_density": "constructions.conditional",
    "from_likelihood": "inference.likelihood",
    "from_map": "constructions.compiled",
    "infer": "inference.simulation.infer",
    "knothe_rosenblatt": "maps.rearrangement",
    "load": "sampler.loading",
    "measure": "maps.error",
    "plausibility": "inference.simulation.plausibility",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'switchflow' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"switchflow.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
