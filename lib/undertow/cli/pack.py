"""`undertow pack`: publish the replies that the current design uses."""

from undertow.archive import Archive, packing
from undertow.core import paths
from undertow.planning import design


def pack_replies(prune: bool = False) -> list[str]:
    """Add those replies to `published/`. With `prune`, also remove all others from it."""
    archive = Archive()
    design.compose_trials()
    groups, request_counts = {}, {}
    for study in design.iter_study_requests(archive):
        for role, jobs in (("replies", study.models), ("judge", study.judges)):
            for job in (job for job in jobs if job.requests):
                stem = f"{study.study}/{paths.to_file_name(job.name)}.{role}"
                groups[stem] = list(job.fetch_replies(archive).items())
                request_counts[stem] = len(job.requests)
    packing.publish_tombstones(archive)
    report = [
        f"{stem}: {len(groups[stem]):,} of {request_counts[stem]:,} are published, "
        f"{added_count:,} of them new"
        for stem, added_count in packing.publish_records(groups).items()
    ]
    if prune:
        used = {key: reply for records in groups.values() for key, reply in records}
        removed_counts = packing.prune_replies(used, archive)
        report += [
            f"{paths.format_relative_path(path)}: {count:,} dropped"
            for path, count in removed_counts.items()
        ]
        report.append(
            f"Dropped {sum(removed_counts.values()):,} replies that the current design does not "
            "use. They stay in data/archive/live/, but a new clone will lack them."
        )
    return report or ["No study lists a model, so there is nothing to publish."]
