"""What a worker needs to start. It reaches the workers as JSON."""

from dataclasses import dataclass

from evenhand.io.sources import File
from evenhand.serving.model import load
from evenhand.traffic.pacer import Pacer

VARIABLE = "EVENHAND_SERVE_SETTINGS"


@dataclass(frozen=True)
class Settings:
    """See `serve`."""

    model: str | None = None
    items: File | None = None
    item_group: str | None = None
    floors: dict[str, float] | None = None
    caps: dict[str, float] | None = None
    max_request_loss: float = 0.5
    state: str | None = None
    name: str = "default"
    impressions: str | None = None
    token: str | None = None

    def pacer(self) -> Pacer:
        """From the files as they are now."""
        same = ("items", "item_group", "floors", "caps", "max_request_loss", "state", "name")
        return Pacer(None if self.model is None else load(self.model), **{name: getattr(self, name) for name in same})
