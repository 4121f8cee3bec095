"""Where a command may write. Each check comes before any long work."""

from pathlib import Path

from switchflow.files import check_writable, is_stream


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse a path that cannot be written or that is one of the inputs."""
    # The shell may have pointed standard output at an input.
    file = Path("/dev/stdout") if path is None or str(path) == "-" else path
    if file.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder, so name a file in it")
    if file.is_file() and any(_is_read(file, source) for source in inputs if source is not None):
        raise ValueError(f"cannot write {file}: it is also an input, so choose another name")
    if file is path and not is_stream(file):
        check_writable(file)


def check_model_output(path: Path | None, *inputs: Path | None) -> None:
    """As `check_output`, for a model file, which replaces an earlier one and nothing else."""
    from switchflow.flow.model_file import is_model_file

    check_output(path, *inputs)
    if str(path) == "-":
        raise ValueError("a model is not written to standard output: name a file after -o")
    if path and path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".png", ".onnx"):
        raise ValueError(f"-o takes a name such as model.npz: {path} is not a model file")
    if path and path.is_file() and path.stat().st_size and not is_model_file(path):
        raise ValueError(
            f"{path} exists and is not a model file: remove it, or choose another name"
        )


def check_table_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse an output that cannot be written as a table."""
    from switchflow.tables.writing import check_suffix

    check_output(path, *inputs)
    check_suffix(path)


def checkpoint_beside(output: Path) -> Path | None:
    """Where a run keeps its state. A pipe or a device has no folder to keep it in."""
    if is_stream(output) or output.is_dir():
        return None
    return output.with_name(f"{output.name}.checkpoint")


def _is_read(path: Path, source: Path) -> bool:
    """Whether reading `source` reads the file at `path`."""
    if source.is_dir():
        from switchflow.tables.formats.opening import tables_in

        return any(map(path.samefile, tables_in(source)))
    if str(source) == "-":
        # Standard input may be redirected from that very file.
        source = Path("/dev/stdin")
    return source.exists() and path.samefile(source)
