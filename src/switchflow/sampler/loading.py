"""Reading a model file back into the object that wrote it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from switchflow.files import PathLike
from switchflow.flow.control import Control
from switchflow.flow.model_file import Arrays, Header, read_model
from switchflow.sampler.damage import check_results

if TYPE_CHECKING:
    from switchflow.sampler.joint.sampler import JointSampler
    from switchflow.sampler.sampler import Sampler

    Model = Sampler | JointSampler

KINDS = {
    "sampler": "sampler:Sampler",
    "box_sampler": "boxed:BoxSampler",
    "labelled": "labelled:LabelledSampler",
    "posterior": "posterior:Posterior",
    "simulated_posterior": "simulated:SimulatedPosterior",
    "joint": "joint.sampler:JointSampler",
}
"""The class of each kind of file. It is imported when needed, so that none waits for the others."""


def load(path: PathLike) -> "Model | Control":
    """Open a file written by the `save` of any kind of model. Nothing in it is executed.

    Raises:
        ValueError: The file is not a model file, is damaged, or comes from a later release.
    """
    header, arrays = read_model(path)
    if header.get("kind") == "checkpoint":
        raise ValueError(f"{path} is the checkpoint of a fit or a run, not a model: resume that")
    try:
        model = _built(header, arrays)
        # Later files have a checksum instead, and so open without loading a kernel.
        if header["version"] < 3:
            check_results(cast("Sampler | Control", model))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks, or has an unknown, {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}") from error
    return model


def _built(header: Header, arrays: Arrays) -> "Model | Control":
    if any(array.dtype.kind != "f" for array in arrays.values()):
        raise ValueError("its weights are not all real numbers")
    if header["kind"] == "control":
        return Control(duration=arrays.pop("duration"), **arrays)
    return resolve_name(f"switchflow.sampler.{KINDS[header['kind']]}").from_file(header, arrays)
