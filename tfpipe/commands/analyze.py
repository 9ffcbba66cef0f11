"""`tfpipe analyze`: which views are worth their cost, from one pass over a pool of them."""

import contextlib
import functools
import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfpipe import files
from tfpipe.analysis import policy_files
from tfpipe.analysis.analysed_run import ensemble_of, reopen_source
from tfpipe.analysis.findings import find
from tfpipe.analysis.pool import open_pool
from tfpipe.cluster.spec import read_cluster_spec
from tfpipe.cluster.turn import turn_in
from tfpipe.config.commands import AnalyzeOptions
from tfpipe.config.model_names import expand
from tfpipe.errors import InputError
from tfpipe.report import analysis
from tfpipe.report.analysis_pictures import illustrations
from tfpipe.report.progress import Reporter, stopwatch
from tfpipe.store.claim import Claim
from tfpipe.store.fingerprint import digest_of, fingerprint
from tfpipe.store.results import FORMAT_VERSION, Results
from tfpipe.store.run_folder import RunFolder
from tfpipe.store.view_outputs import ViewOutputs, open_outputs

_COMMAND = "analyze"


def analyze(model: Any = None, data: Any = None, **keywords: Any) -> Results | None:
    """Measures each view of a pool, searches it for a policy, and writes that as a flagfile.

    Args:
        model, data: As in `evaluate`, which then scores the pool. Or neither, and `run`.
        **keywords: `run`, the folder of an evaluation with `save_outputs`; `max_views`;
            `held_out`; `target_sensitivity` or `target_specificity`; `coverage`; and those
            of `evaluate`.

    Returns:
        The results; or None from a `shard` that leaves the rest of the pool to others.

    Raises:
        InputError: The options, model, data or saved outputs are wrong.
    """
    options = AnalyzeOptions.of({"model": model, "data": data, **keywords})
    if path := options.output.output_dir:  # Now, and not after the model's pass.
        may_be_own = bool(options.search.run) or files.exists(files.join(path, "pool"))
        _has_work(_folder(options, path, "", overwrite=may_be_own), options)
    if not (run := options.search.run or _score_pool(options)):
        return None

    def analyse() -> Results:
        with contextlib.ExitStack() as stack:
            return _analyse(
                stack.enter_context(open_outputs(ensemble_of(run) or run)), options, stack
            )

    if options.cluster.shard or not read_cluster_spec():
        return analyse()
    from tfpipe.cluster.workers import on_the_chief  # It imports TensorFlow.

    return on_the_chief(options, analyse)


def _score_pool(options: AnalyzeOptions) -> Any:
    from tfpipe.commands.evaluation import run_evaluation  # A saved run needs no TensorFlow.

    if options.model.model is None:
        raise InputError("Give run, a folder with saved outputs, or a model and data.")
    if len(expand(options.model.model)) * len(expand(options.model.weights)) > 1:
        raise InputError("analyze takes one model at a time.")
    inside = options.output.output_dir and files.join(options.output.output_dir, "pool")
    # --overwrite lets another pool go, and keeps this one.
    pool = run_evaluation(options.for_pool(inside), labelled=True, repeat=False)
    return pool and pool.output_dir


def _folder(
    options: AnalyzeOptions, path: str, digest: str, *read: Iterable[str], overwrite: bool = False
) -> RunFolder:
    asked = options.output.overwrite
    inputs = functools.cache(lambda: list(itertools.chain(options.input_files(), *read)))
    claim, thumbnails = Claim(digest, _COMMAND), options.output.thumbnails
    return RunFolder(path, claim, None, asked or overwrite, asked, inputs, thumbnails=thumbnails)


def _has_work(folder: RunFolder, options: AnalyzeOptions) -> bool:
    """Not even --overwrite gives up another command's hours for an analysis's seconds."""
    holder = folder.holder()
    if not holder and files.exists(files.join(folder.path, "outputs/outputs.json")):
        holder = Claim("", "evaluate")
    if holder and holder.command != _COMMAND:
        raise InputError(
            f"{folder.path} holds the results of {holder.command or 'another command'}, which "
            "analyze never replaces. Choose another --output_dir; the run to analyse is --run."
        )
    return folder.has_work(policy_files.names(options.search.max_views))


def _analyse(saved: ViewOutputs, options: AnalyzeOptions, stack: contextlib.ExitStack) -> Results:
    began, search, seed = time.perf_counter(), options.search, options.views.seed
    pool, source = open_pool(saved, search), reopen_source(saved, options.data.data)
    versions = list(map(files.version, saved.paths))
    settings = {name: value for name, value in search.values().items() if value and name != "run"}
    settings["seed"] = seed
    run = (saved.run.get("fingerprint") or versions, saved.run["model"])
    digest = fingerprint(_COMMAND, settings, data=run).digest
    default = files.join(saved.folder, f"analysis-{digest[:10]}")
    folder = _folder(
        options,
        options.output.output_dir or default,
        digest,
        saved.paths,
        source.input_files() if source else (),
    )
    # The same run has new outputs once it is scored again, and groups are read from the data.
    inputs = digest_of(versions, source and source.digest(), saved.run["options"])
    note = Reporter(quiet=options.output.quiet).note

    def has_work() -> bool:
        folder.repeat = folder.overwrite or (folder.finished() or {}).get("inputs") != inputs
        return _has_work(folder, options)

    if (shard := options.cluster.shard) and has_work():  # Several may find the pool complete.
        stack.enter_context(turn_in(saved.folder, shard[0], options.cluster.worker_timeout, note))
    if not has_work():
        return Results(folder.path, folder.earlier_results(note))

    found = find(pool, search, seed)
    summary = {
        "format_version": FORMAT_VERSION,
        "inputs": inputs,
        "run": saved.folder,
        "task": saved.header["task"],
        "model": saved.run["model"],
        "unreadable": saved.run["unreadable"],
        "pool_precision": saved.run.get("precision"),
        "seed": seed,
        "max_views": search.max_views,
        **found.summary,
        "groups": pool.task.metrics.by_group(source.groups, found.rows) if source else {},
        "timing": {"pool_seconds": saved.run["seconds"]},
    }

    carried = policy_files.run_options(saved, folder.path)

    def write_files(stage: Path) -> None:
        policy_files.write(stage, summary, saved, found.parts, carried)

    def page() -> str:
        shown = illustrations(found.task, found.rows, found.baseline, saved, source)
        flags = policy_files.flagfile(summary["recommended"], summary, carried)
        return analysis.page(summary, *shown, flags)

    folder.take(note)
    finish = stopwatch(summary["timing"], "analysis_seconds", began)
    folder.publish(summary, write_files, page, note, finish)
    return Results(folder.path, folder.close())
