"""AKG's attrs for the knobs that every scheduled kernel has."""

from typing import Any

from veritune.search.space import Config

# The first two keep the graph in one loop nest. isl handles tail tiles better, but stalls on many classes.
_SCHEDULERS: dict[str, dict[str, Any]] = {
    "isl": {"pragma_disable_whole_component": False, "pragma_disable_schedule_shift": True},
    "polytops": {"enable_polytops": "always"},
    "default": {},
}


def scheduling_attrs(config: Config) -> dict[str, Any]:
    attrs = _SCHEDULERS[str(config["scheduler"])] | {
        "enable_multicore": int(config["cores"]) or True,
        "enable_double_buffer": config["buffers"] != 1,
    }
    return attrs | ({"enable_quadruple_buffer": True} if config["buffers"] == 4 else {})
