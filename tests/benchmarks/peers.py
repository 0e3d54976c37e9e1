"""Correx beside LangGraph, DBOS and the raw driver, interleaved in one run, on both databases."""

import argparse
import itertools
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

from tests.benchmarks import ring
from tests.benchmarks.contestants import kilobyte
from tests.benchmarks.model import serving
from tests.benchmarks.ring import Ring
from tests.support.model import ScriptedModel, call, calls, say
from tests.support.postgres import Postgres

PEERS = ("LangGraph", "DBOS")
TURN_ROUNDS = 3
CONTEXT_TOKENS = 32_000


def spread(values, digits=0):
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def interleaved(rings, rounds, run, *arguments):
    """Each contestant's results of `run`, after a round to warm up. The order turns with each round."""
    results = {each.name: [] for each in rings}
    for number in range(rounds + 1):
        for each in rings[number % len(rings) :] + rings[: number % len(rings)]:
            results[each.name].append(run(each, *arguments))
    return {name: values[1:] for name, values in results.items()}


def compare_rates(rings, rounds, what, sessions, *job):
    for title, count, is_concurrent in (("one session at a time", sessions, False), ("20 at once", 60, True)):
        print(f"{what} a second, {title}: median (quartiles), and CPU ms for each")
        rates = {}
        for name, results in interleaved(
            rings, rounds, Ring.run, ring.steps, count, is_concurrent, *job
        ).items():
            rates[name], cpu = zip(*results, strict=True)
            print(f"  {name:10} {spread(rates[name]):28} {statistics.median(cpu):.2f}")
        faster = max((rates[name] for name in PEERS), key=statistics.median)
        ratios = [ours / theirs for ours, theirs in zip(rates["Correx"], faster, strict=True)]
        print(f"  Correx / faster peer, round by round: {spread(ratios, 2)}", flush=True)


def compare_steps(rings, rounds):
    compare_rates(rings, rounds, "Steps", 30)


def compare_tools(rings, rounds):
    compare_rates(rings, rounds, "Tool steps", 20, "tools", False)
    compare_rates(rings, rounds, "With peers recording intents, tool steps", 20, "tools", True)


def compare_agents(rings, rounds):
    compare_rates(rings, rounds, "Agent turns", 8, "agent", False)
    compare_rates(rings, rounds, "With peers recording intents, agent turns", 8, "agent", True)


def compare_approvals(rings, rounds):
    print("From an approval to the next step, ms: median (quartiles), and CPU ms for the whole session")
    medians = {}
    for name, results in interleaved(rings, rounds, Ring.run, ring.approvals, 10).items():
        batches, cpu = zip(*results, strict=True)
        times = list(itertools.chain(*batches))
        medians[name] = statistics.median(times)
        print(f"  {name:10} {spread(times, 1):28} {statistics.median(cpu):.1f}")
    print("  " + ", ".join(f"Correx / {name}: {medians['Correx'] / medians[name]:.2f}" for name in PEERS))


def run_agent(contestant, count):
    # Correx stores equal texts once, so no run may repeat another's.
    numbers, label = itertools.count(1), uuid4()

    def respond(request):
        model.requests.clear()
        if not request.get("tools"):
            return say("The files so far were read.")
        turn = next(numbers)
        reading = [call("read_file", path=f"{turn}.txt")] if turn <= count else []
        return calls(*reading, text=kilobyte(f"{label} said {turn}"))

    with ScriptedModel() as model:
        model.respond_with(respond)
        return contestant.run(ring.turns, count, model.config(context_tokens=CONTEXT_TOKENS))


def compare_turns(rings, rounds):
    print("An agent's 200 turns of two 1 KB messages: own ms near turn 100, CPU ms a turn, and MB stored")
    for name, results in interleaved(rings, min(rounds, TURN_ROUNDS), run_agent, 200).items():
        runs, cpu, stored = zip(*results, strict=True)
        times = [each for run in runs for each in run[75:125]]
        print(f"  {name:10} {spread(times, 1):28} {statistics.median(cpu):<6.1f} {max(stored) / 1e6:.2f}")
    [correx] = (each for each in rings if each.name == "Correx")
    times, _, _ = run_agent(correx, 1025)
    early, late = statistics.mean(times[75:125]), statistics.mean(times[975:1025])
    print(f"  Correx, mean ms of 50 turns near 100 and 1,000: {early:.1f}, {late:.1f}: {late / early:.2f}")


# Each measure has new databases, and these contestants. Delta is LangGraph with its `DeltaChannel`.
MEASURES = {
    "steps": (compare_steps, ("Raw", *PEERS, "Correx")),
    "tools": (compare_tools, (*PEERS, "Correx")),
    "agents": (compare_agents, (*PEERS, "Correx")),
    "approvals": (compare_approvals, (*PEERS, "Correx")),
    "turns": (compare_turns, ("LangGraph", "Delta", "Correx")),
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="at least 2")
    parser.add_argument("--database", choices=("sqlite", "postgres"), action="append")
    parser.add_argument("--measure", choices=MEASURES, action="append")
    options = parser.parse_args(arguments)
    for database in options.database or ("sqlite", "postgres"):
        print(f"\n== {database} ==")
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="correx-benchmark-")))
            postgres = Postgres(fsync=True) if database == "postgres" else None
            model_url = stack.enter_context(serving())
            if postgres:
                stack.callback(postgres.remove)
            for measure in options.measure or MEASURES:
                compare, names = MEASURES[measure]
                urls = {name: postgres and postgres.url(postgres.create_database()) for name in names}
                with ExitStack() as held:
                    rings = [
                        held.enter_context(Ring(name, folder / measure / name, urls[name], model_url))
                        for name in names
                    ]
                    compare(rings, options.rounds)


if __name__ == "__main__":
    main()
