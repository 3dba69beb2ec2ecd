"""The local judge against the same models on Transformers in fp32, one turn at a time."""

import asyncio
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from local_data import Data, arguments

from spanjudge.evaluation import Score, Turn
from spanjudge.evaluation.runner import run


def measure(precision: str, turns: list[Turn]) -> dict:
    """Runs in a fresh process, so that start-up and memory are its own."""
    began = time.perf_counter()
    from spanjudge.judges.local import local

    judge = local(precision=precision)
    if precision == "fp32":
        judge = replace(judge, concurrency=1)
    asyncio.run(judge.start())
    ready, cpu = time.perf_counter(), time.process_time()
    outcomes = {}
    asyncio.run(run(turns, [judge], lambda i, each: outcomes.update({i: each.outcomes})))
    faithfulness = {i: each["faithfulness"] for i, each in outcomes.items()}
    return {
        "start": ready - began,
        "seconds": (time.perf_counter() - ready) / len(turns),
        "cpu": (time.process_time() - cpu) / len(turns),
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "scores": {i: each for i, each in faithfulness.items() if isinstance(each, Score)},
    }


def main() -> None:
    from sklearn.metrics import roc_auc_score  # here, to keep it out of the measured processes

    parser = arguments(__doc__)
    parser.add_argument("--turns", type=int, default=265)
    options = parser.parse_args()
    cases = Data(options.shared, held_out=True).ragtruth_qa()[: options.turns]
    results = {}
    for precision in ("int8", "fp32"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[precision] = process.submit(
                measure, precision, [c.turn for c in cases]
            ).result()
    print("| Run | Start, s | Seconds a turn | CPU seconds a turn | Peak memory, GB | AUROC |")
    print("|---|---|---|---|---|---|")
    for name, precision in [("Local judge", "int8"), ("Transformers, fp32", "fp32")]:
        each = results[precision]
        scores = each["scores"]
        auroc = roc_auc_score(
            [not cases[i].good for i in scores], [s.risk for s in scores.values()]
        )
        print(
            f"| {name} | {each['start']:.1f} | {each['seconds']:.2f} | {each['cpu']:.2f} "
            f"| {each['memory']:.2f} | {auroc:.3f} |"
        )
    ours, plain = results["int8"], results["fp32"]
    same = sum(score.passed == plain["scores"][i].passed for i, score in ours["scores"].items())
    print(
        f"\n{plain['seconds'] / ours['seconds']:.1f}x as fast by the clock and "
        f"{plain['cpu'] / ours['cpu']:.1f}x by CPU time. "
        f"{same} of {len(ours['scores'])} verdicts are the same."
    )


if __name__ == "__main__":
    main()
