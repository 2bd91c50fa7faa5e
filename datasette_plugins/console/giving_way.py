"""Templates that let other requests go first while they draw the result of ad-hoc SQL."""

from typing import Any

from jinja2 import Template

from datasette_plugins.history.lanes import VISIT


class YieldingTemplate(Template):
    """Jinja gathers a macro or `super()` in one piece, so neither should hold a result's rows."""

    async def render_async(self, *args: Any, **context: Any) -> str:
        visit = VISIT.get(None)
        if visit is None or visit.lane.behind is None:
            return await super().render_async(*args, **context)
        pieces = []
        async for piece in self.generate_async(*args, **context):
            pieces.append(piece)
            if visit.lane.is_turn_over():
                await visit.lane.give_way()
        return "".join(pieces)
