"""A model together with the requests for it."""

from dataclasses import dataclass

from undertow.archive import Archive
from undertow.core.model_config import Model
from undertow.core.types import Reply, Request


@dataclass(frozen=True)
class Job:
    """The `requests` for one `model`, which params.yaml calls `name`."""

    name: str
    model: Model
    requests: dict[str, Request]
    """By request hash."""

    def fetch_replies(self, archive: Archive) -> dict[str, Reply]:
        """Return the replies that `archive` holds for this job, by request hash."""
        return archive.fetch(self.requests)

    def get_missing_requests(self, archive: Archive) -> dict[str, Request]:
        """Return the requests that have no reply in `archive`, by request hash."""
        replies = self.fetch_replies(archive)
        return {key: request for key, request in self.requests.items() if key not in replies}
