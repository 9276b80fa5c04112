"""Helpers for tests that send requests to loopback servers through the library."""

import json

from ruamel.yaml import YAML

from compendium import make_endpoint_config
from undertow.archive import Archive
from undertow.core.model_config import EndpointModel
from undertow.inference.jobs import Job
from undertow.inference.runner import run_jobs


def set_query(directory, **keys):
    (directory / "params.yaml").write_text(json.dumps({"query": keys}))


def keep_studies(compendium, *studies):
    """Remove all other studies, and the stages that summarize them."""
    compendium.keep_studies(*studies)
    pipeline = YAML().load(compendium.path / "dvc.yaml")
    del pipeline["stages"]["findings"], pipeline["stages"]["tables"], pipeline["stages"]["report"]
    YAML().dump(pipeline, compendium.path / "dvc.yaml")


def make_job(server, prompts=1, name="m", repeats=1, **keys):
    """Return a job for `prompts`: a count of numbered prompts, or a list of conversations."""
    model = EndpointModel(**make_endpoint_config(server, **{"model": name} | keys))
    if isinstance(prompts, int):
        prompts = [[{"role": "user", "content": f"q{n}"}] for n in range(prompts)]
    requests = [model.build_request(one, 5, repeat=n) for one in prompts for n in range(repeats)]
    return Job(name, model, {model.hash_request(request): request for request in requests})


def run_and_fetch(*jobs):
    """Run `jobs`, and return their error messages and their replies as read from disk."""
    stopped = run_jobs(jobs, Archive())
    archive = Archive()
    return stopped, [archive[key] for job in jobs for key in job.requests if key in archive]


def get_prompt(body):
    return body["messages"][-1]["content"]


def make_history(turns, opening="Say USA.", words=20):
    """Return a conversation whose history is a prefix of every one with more `turns`."""
    messages = [{"role": "system", "content": opening}]
    for n in range(turns):
        messages += [{"role": "user", "content": f"What is number {n}?"}]
        messages += [{"role": "assistant", "content": "something " * words}]
    return [*messages, {"role": "user", "content": "And the last?"}]
