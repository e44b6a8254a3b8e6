"""What draining some nodes would do to each pod on them, room included. It only reads."""

from understudy.controllers.surge.forecast.allowances import Serving, size_of
from understudy.controllers.surge.forecast.destinations import destination_nodes, returning, room_beside
from understudy.controllers.surge.forecast.drain import Forecast, Row, of_drain
from understudy.controllers.surge.forecast.leavers import Action, seeking_room

__all__ = [
    "Action",
    "Forecast",
    "Row",
    "Serving",
    "destination_nodes",
    "of_drain",
    "returning",
    "room_beside",
    "seeking_room",
    "size_of",
]
