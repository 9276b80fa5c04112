"""Enforce the spending limit, and check the preconditions of the first paid request."""

import math
import threading
from collections.abc import Mapping

from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel, Model
from undertow.inference.costs import compute_max_cost
from undertow.inference.openai import keys, proxies


class Budget:
    """A spending `limit` that all models share, of which `spent` is already used."""

    def __init__(self, limit: float = math.inf, spent: float = 0) -> None:
        self.limit = limit
        self.spent = spent
        self._reservations: list[float] = []
        self._lock = threading.Lock()

    def reserve(self, amount: float) -> bool:
        """Reserve `amount`. Return False if it may fit once the requests in flight finish."""
        with self._lock:
            if amount and self.spent + amount > self.limit:
                raise UndertowError(
                    f"The spending limit is reached: {self.spent:.6g} is spent or out in batches, "
                    f"the next reply could cost {amount:.3g}, and query.spending_limit is "
                    f"{self.limit:g}. Raise it in params.yaml to continue."
                )
            if amount and self.spent + sum(self._reservations) + amount > self.limit:
                return False
            self._reservations.append(amount)
            return True

    def record_cost(self, reserved: float, cost: float) -> None:
        """Replace a reservation of the amount `reserved` with its actual `cost`."""
        with self._lock:
            self._reservations.remove(reserved)
            self.spent += cost


def check_costs_bounded(models: Mapping[str, Model]) -> None:
    """Raise if the cost of a request has no upper bound for one of `models`."""
    lines = []
    for name, model in _select_endpoints(models).items():
        if model.prices is None:
            lines.append(f"models.{name} needs prices ({{input: 0, output: 0}} if it is free).")
        elif compute_max_cost(model, model.build_request([], 1)) is None:
            lines.append(
                f"models.{name} needs a max_tokens, and any max_tokens or max_completion_tokens "
                "in its extra_body must be a positive integer."
            )
    if lines:
        summary = "params.yaml: query.spending_limit cannot be enforced, so nothing was sent."
        raise UndertowError("\n".join([summary, *lines]))


def find_missing_keys(models: Mapping[str, Model]) -> list[str]:
    """Return an error message for each of `models` whose credentials or proxy cannot be used."""
    lines = []
    for name, model in _select_endpoints(models).items():
        try:
            keys.load_credentials(model)
            proxies.find_proxy(model.base_url)
        except UndertowError as error:
            lines.append(f"{name}: {error}")
    return lines


def _select_endpoints(models: Mapping[str, Model]) -> dict[str, EndpointModel]:
    return {name: model for name, model in models.items() if isinstance(model, EndpointModel)}
