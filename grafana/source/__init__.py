"""The dashboards, as Python. `python -m grafana.source` writes them to grafana/dashboards/."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.source import history, itself, queues, workload

FOLDER = Path(__file__).parent.parent / "dashboards"


class _Encoder(JSONEncoder):
    def default(self, obj: Any) -> Any:
        fields = super().default(obj)
        # The SDK always writes this, which would hide links and annotations in a menu.
        if fields.get("placement") == "inControlsMenu":
            del fields["placement"]
        return fields


def render() -> dict[Path, str]:
    boards = (module.build() for module in (queues, workload, history, itself))
    return {
        FOLDER / f"{str(board.uid).removeprefix('hoofprint-')}.json": (
            json.dumps(board, cls=_Encoder, indent=2, sort_keys=True) + "\n"
        )
        for board in boards
    }
