"""Coverage-guided fuzzing: `python -m tests.fuzz.run [TARGET [SECONDS]]`. What it finds lands in `found/`."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache"


def python_functions():
    """streamnb's own. Numba cannot compile instrumented code, so kernels are covered only by their bounds checks."""
    for name, module in list(sys.modules.items()):
        own = [
            each
            for each in vars(module).values()
            if name.startswith("streamnb") and getattr(each, "__module__", "") == name
        ]
        members = [member for each in own if inspect.isclass(each) for member in vars(each).values()]
        for each in [*own, *(getattr(member, "__func__", member) for member in members)]:
            if inspect.isfunction(each) and each.__code__.co_filename == module.__file__:
                yield each


def fuzz(target, seconds="600"):
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(CACHE / "numba-checked"))
    import atheris

    from streamnb.onboarding.precompile import precompile
    from tests.fuzz.targets import TARGETS, seeds

    precompile()  # or the first input would seem to hang
    for function in set(python_functions()):
        atheris.instrument_func(function)
    corpus = CACHE / "fuzz" / target
    corpus.mkdir(parents=True, exist_ok=True)
    (HERE / "found").mkdir(exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = HERE / ("mail.dict" if target in ("mail", "mbox") else "json.dict")
    options = [f"-max_total_time={seconds}", "-timeout=60", f"-artifact_prefix={HERE / 'found' / target}-"]
    atheris.Setup([sys.argv[0], str(corpus), f"-dict={words}", *options], TARGETS[target])
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:]:
        fuzz(*sys.argv[1:])
    for name in "events", "columns", "fields", "mail", "mbox", "model_file":
        subprocess.run([sys.executable, "-m", "tests.fuzz.run", name], check=True)
