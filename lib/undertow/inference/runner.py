"""Request the replies that are missing from the archive."""

import importlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from filelock import Timeout
from tqdm import tqdm

from undertow import params
from undertow.archive import Archive, make_billed_key
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.core.types import Reply, Request, ResponseCallback
from undertow.inference import batch_api, budget, extras, response_monitor
from undertow.inference.budget import Budget
from undertow.inference.jobs import Job
from undertow.inference.progress import create_progress_bar, log_message
from undertow.inference.signals import Shutdown, handle_stop_signals

POLL_SECONDS = 0.2


def run_jobs(jobs: Iterable[Job], archive: Archive, study: str = "") -> dict[str, str]:
    """Send the requests that have no reply yet, and archive each reply as it arrives.

    Each endpoint runs in its own thread, with an event loop separate from Jupyter's. Local models
    run one at a time in the calling thread, since each needs the whole machine.

    Args:
        jobs: The models and their requests.
        archive: Where replies are looked up and stored.
        study: The study whose judges must have keys and prices before anything is paid for.

    Returns:
        An error message for each job name that stopped early.
    """
    unsent = _get_unsent_requests(jobs := list(jobs), archive)
    jobs = [job for job in jobs if not unsent.keys().isdisjoint(job.requests)]
    if not jobs:
        return {}
    extras.require_extras({job.name: job.model for job in jobs})
    settings = _load_query_settings(jobs, study)
    names = list(dict.fromkeys(job.name for job in jobs))
    title = ", ".join(names) if len(names) < 4 else f"{len(names)} models"
    with ExitStack() as stack:
        shutdown = stack.enter_context(handle_stop_signals())
        progress_bar = stack.enter_context(create_progress_bar(title, len(unsent)))
        runner = _JobRunner(archive, settings, progress_bar, shutdown)
        if (limit := settings.spending_limit) is not None:
            # Two concurrent runs could each spend the whole remainder.
            stack.enter_context(
                runner.acquire_lock("spending", "Another run has the spending limit")
            )
            spent = archive.get_total_cost() + batch_api.get_reserved_cost(archive)
            runner.budget = Budget(limit, spent)
        runner.run_all(jobs)
    return runner.errors


def check_responses_complete(
    jobs: Iterable[Job], archive: Archive, stopped: dict[str, str]
) -> None:
    """Raise unless each job has all its replies from one model, so no partial table is written.

    Args:
        jobs: The models and their requests.
        archive: Where replies are looked up.
        stopped: The error messages that `run_jobs` returned.
    """
    lines = []
    for job in jobs:
        replies = job.fetch_replies(archive).values()
        if missing := job.get_missing_requests(archive):
            causes = [stopped.get(job.name, ""), _describe_pending_batches(missing, archive)]
            count = f"{len(missing):,} of {len(job.requests):,}"
            lines.append(f"{job.name}: {count} replies are missing. {' '.join(causes).strip()}")
        elif message := response_monitor.describe_mixed_models(job, replies):
            lines.append(f"{job.name}: {message}")
        elif warning := response_monitor.describe_truncated_reasoning(job, replies):
            log_message(f"WARNING: {job.name}: {warning}")
    if lines:
        raise UndertowError("\n".join([*lines, "The replies so far are archived."]))


def _get_unsent_requests(jobs: list[Job], archive: Archive) -> dict[str, Request]:
    """Return the missing requests of `jobs`, except those in a pending batch."""
    missing = {
        key: request for job in jobs for key, request in job.get_missing_requests(archive).items()
    }
    pending = set().union(*batch_api.get_pending_batches(archive).values()) if missing else set()
    return {key: request for key, request in missing.items() if key not in pending}


def _describe_pending_batches(missing: dict[str, Request], archive: Archive) -> str:
    batches = batch_api.get_pending_batches(archive)
    if not (names := [name for name, batch in batches.items() if batch.keys() & missing]):
        return ""
    return (
        f"Some are out in a batch ({', '.join(names)}), and are not sent again. Import its results "
        "with `undertow batch import`, or abandon it with `undertow batch drop`."
    )


def _load_query_settings(jobs: list[Job], study: str) -> params.Query:
    """Also check the keys and prices of the endpoints in `jobs` and of the judges of `study`."""
    if not (endpoints := {j.name: j.model for j in jobs if isinstance(j.model, EndpointModel)}):
        return params.Query()
    settings = params.load()
    models = {**endpoints, **settings.get_judge_models(study)}
    if lines := budget.find_missing_keys(models):
        raise UndertowError("\n".join([*lines, "Nothing was sent."]))
    if settings.query.spending_limit is not None:
        budget.check_costs_bounded(models)
    return settings.query


@dataclass
class _JobRunner:
    """The state that the jobs of one `run_jobs` call share."""

    archive: Archive
    settings: params.Query
    progress_bar: tqdm
    shutdown: Shutdown
    budget: Budget = field(default_factory=Budget)
    errors: dict[str, str] = field(default_factory=dict)

    def run_all(self, jobs: list[Job]) -> None:
        """Run `jobs`. After an interrupt or an exception, wait for the replies in flight."""
        futures: list[Future[None]] = []
        with ThreadPoolExecutor(len(jobs)) as pool:
            try:
                for job in jobs:
                    if isinstance(job.model, EndpointModel):
                        futures.append(pool.submit(self._run_job, job))
                for job in jobs:
                    if not isinstance(job.model, EndpointModel):
                        self._run_job(job)
                _wait_for_futures(futures)
            except BaseException:
                self.shutdown.is_requested = True
                if wait(futures, timeout=0.5).not_done:
                    log_message(
                        "Waiting for the replies in flight. Interrupt again to abandon them."
                    )
                _wait_for_futures(futures)
                raise
        for future in futures:
            future.result()

    @contextmanager
    def acquire_lock(self, name: str, busy_message: str) -> Iterator[None]:
        """Hold the archive's lock `name`, and load what its previous holder archived."""
        lock = self.archive.get_lock(name)
        with suppress(Timeout):
            lock.acquire(timeout=0)
        if not lock.is_locked:
            log_message(f"{busy_message}. Waiting for it.")
        while not lock.is_locked:
            if self.shutdown.is_requested:
                raise KeyboardInterrupt
            with suppress(Timeout):
                lock.acquire(timeout=POLL_SECONDS)
        try:
            self.archive.refresh()
            yield
        finally:
            lock.release()

    def _run_job(self, job: Job) -> None:
        """Run `job` once no other run or job is using the same model."""
        busy_message = f"{job.name}: another run or name is asking this model"
        try:
            with (
                self.acquire_lock(job.model.fingerprint, busy_message),
                self.archive.open_writer() as write_reply,
            ):
                self._send_missing_requests(job, write_reply)
        except UndertowError as error:
            self.errors[job.name] = str(error)
            log_message(f"{job.name} stopped. {error}")

    def _send_missing_requests(self, job: Job, write_reply: ResponseCallback) -> None:
        def write_and_count(key: str, reply: Reply) -> None:
            write_reply(key, reply)
            self.progress_bar.update()

        def record_cost(reply: Reply) -> None:
            write_reply(make_billed_key(), reply)

        monitor = response_monitor.ResponseMonitor(job, self.archive, write_and_count)
        monitor.release_held_replies()
        if not (requests := _get_unsent_requests([job], self.archive)):
            return
        if isinstance(job.model, EndpointModel):
            from undertow.inference.openai.dispatcher import RequestDispatcher

            dispatcher = RequestDispatcher(
                job.model, self.settings, self.budget, record_cost, log_message
            )
            for key, reply in job.fetch_replies(self.archive).items():
                dispatcher.truncation_detector.record_reply(job.requests[key], reply)
            dispatcher.send_requests(requests, monitor.record_reply, self.shutdown)
        else:
            backend = job.model.backend  # type: ignore[attr-defined]
            module = importlib.import_module(f"undertow.inference.{backend}")
            module.answer(job.model, requests, monitor.record_reply)


def _wait_for_futures(futures: list[Future[None]]) -> None:
    # Python runs a signal handler only when the main thread wakes.
    while wait(futures, timeout=POLL_SECONDS).not_done:
        pass
