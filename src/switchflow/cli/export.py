"""`switchflow export`."""

from pathlib import Path
from typing import Annotated, Any

import switchflow as sf
from switchflow.cli.messages import say
from switchflow.cli.models import Asked, is_joint, load_control
from switchflow.cli.options import At, ModelPath, output_option
from switchflow.cli.outputs import check_output


def export(
    model: ModelPath,
    *,
    output: Annotated[
        Path | None,
        output_option(
            "An .onnx file, or a .csv, .tsv, .csv.gz or .parquet file for the weights.  "
            "[default: the weights as CSV on standard output]"
        ),
    ] = None,
    at: At = None,
    target: Asked = None,
) -> None:
    """Write a model in ONNX, or a control's weights as a table.

    The table has a row for each piece. For a sampler, it is the control at the context --at.

    \b
    Examples:
      switchflow export model.npz -o model.onnx
      switchflow export control.npz -o weights.csv
      switchflow export model.npz --at species=Gentoo,sex=female -o weights.parquet
    """
    check_output(output, model)
    if output is not None and output.suffix.lower() == ".onnx":
        from switchflow.interop import onnx

        if at:
            raise ValueError("an ONNX model takes its context as an input, so leave --at out")
        loaded: Any = sf.load(model)
        if is_joint(loaded):
            raise ValueError("a joint model has no ONNX form: fit the one question with --target")
        onnx.export(loaded, output)
    else:
        from switchflow.interop.table import weights_table
        from switchflow.tables.writing import check_suffix, write_table

        try:
            check_suffix(output)
        except ValueError as error:
            raise ValueError(f"{error}, and an ONNX model's in .onnx") from None
        write_table([weights_table(load_control(model, at, target))], output)
    if output is not None and str(output) != "-":
        say(f"Wrote {output}")
