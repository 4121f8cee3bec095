"""Reading a model file back into the object that wrote it."""

from switchflow.files import PathLike
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.model_file import read_model
from switchflow.sampler.boxed import BoxSampler
from switchflow.sampler.encodings.schema import from_json
from switchflow.sampler.sampler import Sampler


def load(path: PathLike) -> Sampler | Control:
    """Open a file written by `Sampler.save` or `Control.save`. Nothing in it is executed.

    Raises:
        ValueError: The file is not a model file, is damaged, or comes from a later release.
    """
    header, arrays = read_model(path)
    if header.get("kind") == "checkpoint":
        raise ValueError(f"{path} is the checkpoint of a fit, not a model: resume that fit")
    try:
        if header["kind"] == "control":
            return Control(**arrays)
        targets, givens = from_json(header["targets"]), from_json(header["givens"])
        flow = ConditionalControl.from_arrays(arrays)
        kind = BoxSampler if "refused" in header["record"] else Sampler
        return kind(flow, targets, givens, header["base"], header["record"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
