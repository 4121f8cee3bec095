"""Measure the cases that are missing or stale, and rewrite their tables in docs/.

    python -m benchmarks speed task=two_moons,slcp
    python -m benchmarks fitting.accuracy rows=1000 by=switchflow --data DIR

A module's name stands for all its sections. With none named, it lists them all.
"""

import argparse
import inspect
import os
import warnings
from importlib import import_module
from pathlib import Path

# BLAS, PyTorch and the kernels read this, some of them only as they load.
os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks import pages, store
from benchmarks.timing import cpu_time


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", None, __doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="SECTION | FIELD=VALUE,...")
    add("--data", type=Path, default="data", help="holds sbibm/, posteriordb/ and tables/")
    add("--again", action="store_true", help="measure current cases too")
    add(
        "--list", action="store_true", help="count the cases and write the tables, but measure none"
    )
    add("--minutes", type=float, default="inf", help="start no case after this much CPU time")
    options = parser.parse_intermixed_args()
    names = [word for word in options.words if "=" not in word]
    options.list |= not names
    options.filters = [word for word in options.words if "=" in word]
    options.sections = {}
    for name in names or pages.modules():
        module, _, part = name.partition(".")
        if module not in pages.modules():
            parser.error(f"there is no {module}, but {', '.join(pages.modules())}")
        sections = import_module(f"benchmarks.{module}").SECTIONS
        if part and part not in sections:
            parser.error(f"{module} has no {part}, but {', '.join(sections)}")
        options.sections |= {f"{module}.{k}": sections[k] for k in ([part] if part else sections)}
    for word in options.filters:
        field, _, values = word.partition("=")
        cases = (case for section in options.sections.values() for case in section.cases)
        known = dict.fromkeys(str(case[field]) for case in cases if field in case)
        if not set(values.split(",")) <= set(known):
            parser.error(
                f"{word}: these sections' cases have {', '.join(known) or 'no such field'}"
            )
    return options


def run(name: str, section: store.Section, options: argparse.Namespace) -> None:
    cases = store.select(section.cases, options.filters)
    states = [store.state(name, section, case) for case in cases]
    counts = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
    fields = ", ".join(section.cases[0])
    print(f"{name}({fields}): {counts or 'no case'}", flush=True)
    wanted = {"missing", "stale", *["current"] * options.again}
    takes_data = "data" in inspect.signature(section.measure).parameters
    for case, state in zip(cases, states, strict=True):
        if options.list or cpu_time() > 60 * options.minutes:
            break
        if state in wanted:
            data = {"data": options.data.resolve()} if takes_data else {}
            figures = store.record(name, section, case, section.measure(**case, **data))
            print(" ", *case.values(), figures, flush=True)


def main() -> None:
    options = parse()
    warnings.simplefilter("ignore")
    for name, section in options.sections.items():
        run(name, section, options)
    for table in pages.write(options.sections):
        if not options.list:
            print(f"\n{table}")


if __name__ == "__main__":
    main()
