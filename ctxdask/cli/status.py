"""What state an output is in."""

import json
from collections.abc import Iterator
from typing import Any, TypedDict

from ctxdask.core.messages import printable
from ctxdask.store.images import failed_images
from ctxdask.store.output import Output


class Status(TypedDict):
    """What `status --json` prints."""

    state: str  # "running", "finished" or "stopped"
    holder: str | None  # the running job's process
    stage: str | None
    groups: dict[str, dict[str, Any]]  # each one's "state" and stored "blocks", by "store.zarr/group"
    seconds: dict[str, float]  # by stage, in the latest run
    notes: list[str]
    failed: list[dict[str, str]]  # each image's "set", "image" and "cause"
    damage: list[str]


def status_of(output: Output, verify: bool) -> Status:
    stores, journal, holder = output.stores(), output.read_journal(), output.lease().holder()
    damage = [error for store in stores.values() for error in store.damage(verify)]
    damaged = {f"{error.group.store.name}/{error.group.name}" for error in damage}
    groups = {
        f"{name}.zarr/{group}": {"state": "stale", "blocks": attributes["blocks_done"]}
        for name, store in stores.items()
        for group, attributes in store.committed(stale=True).items()
    }
    for path in groups.keys() & journal.get("done", ()):
        groups[path]["state"] = "done"
    for path in journal.get("running", ()):
        store, _, group = path.partition(".zarr/")
        blocks = len(output.store(store).group(group).manifests())
        groups[path] = {"state": "running" if holder else "unfinished", "blocks": blocks}
    for path in damaged:
        groups[path]["state"] = "damaged"
    return Status(
        state="running" if holder else "finished" if journal.get("finished") else "stopped",
        holder=holder,
        stage=journal.get("stage"),
        groups=groups,
        seconds=journal.get("seconds", {}),
        notes=journal.get("notes", []),
        failed=[
            {"set": name, "image": image, "cause": cause}
            for name, store in stores.items()
            if f"{name}.zarr/images" not in damaged
            for image, cause in failed_images(store)
        ],
        damage=list(map(str, damage)),
    )


def _lines(status: Status, verified: bool) -> Iterator[str]:
    yield {
        "running": f"A job is running ({status['holder']}), at: {status['stage'] or 'its start'}.",
        "finished": "The last job finished.",
        "stopped": "The last job stopped early. Run it again to resume.",
    }[status["state"]]
    for path, group in status["groups"].items():
        stored = f", {group['blocks']} blocks stored" if group["state"] in ("running", "unfinished") else ""
        yield f"  {path:<32}{group['state']}{stored}"
    yield from (f"Failed in [{each['set']}]: {each['image']}: {each['cause']}" for each in status["failed"])
    yield from status["damage"]
    if verified and not status["damage"]:
        yield "Every checksum is right."


def print_status(output: Output, verify: bool, as_json: bool) -> bool:
    """Print each group's state, the failed images and any damage. Return whether there is no damage."""
    status = status_of(output, verify)
    print(json.dumps(status) if as_json else printable("\n".join(_lines(status, verify))))
    return not status["damage"]
