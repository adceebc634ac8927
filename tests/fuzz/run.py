"""Coverage-guided fuzzing: `python -m tests.fuzz.run [TARGET [SECONDS]]`. What it finds lands in `found/`."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache"
# Numba cannot compile instrumented code, so the modules with kernels are covered only by their bounds checks.
GUIDING = ["pipeline.decode", "pipeline.feedback", "pipeline.ledger", "pipeline.work", "pipeline.pipeline"]
GUIDING += ["model.archive", "model.fields", "model.names", "model.plan", "model.spec", "model.explain"]
GUIDING += ["model.text.folding", "model.text.tokenizer", "model.features.block", "model.features.readings"]
GUIDING += [
    f"model.features.{name}" for name in ("counts", "categorical", "multinomial", "text", "vector", "bernoulli")
]


def fuzz(target, seconds="600"):
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(CACHE / "numba-checked"))
    import atheris

    with atheris.instrument_imports(include=[f"streamnb.{name}" for name in GUIDING], exclude=["streamnb"]):
        from streamnb.pipeline import parse
        from tests.fuzz.targets import TARGETS, seeds
    for function in parse.parse_batch, parse.parse_one, parse.loads:
        atheris.instrument_func(function)
    corpus = CACHE / "fuzz" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=60", f"-artifact_prefix={HERE / 'found' / target}-"]
    atheris.Setup([sys.argv[0], str(corpus), f"-dict={HERE / 'json.dict'}", *options], TARGETS[target])
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:]:
        fuzz(*sys.argv[1:])
    for name in "events", "model_file":
        subprocess.run([sys.executable, "-m", "tests.fuzz.run", name], check=True)
