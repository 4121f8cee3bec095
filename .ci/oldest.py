"""Print pip's arguments for the tests' requirements, each pinned to its lower bound."""

import re
import tomllib
from pathlib import Path

# These check or document the code, and no user's result depends on their version.
TOOLS = {"import-linter", "mkdocstrings", "mypy", "ruff", "zensical"}

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        bound = re.match(r"([\w-]+)(?:\[.*\])?>=([\w.]+)", requirement)
        if bound and bound[1] not in TOOLS:
            print(f"{bound[1]}=={bound[2]}")
