"""What state an output is in."""

from ctxdask.core.messages import printable
from ctxdask.store.images import failed_images
from ctxdask.store.output import Output


def print_status(output: Output, verify: bool) -> bool:
    """Print each group's state, the failed images and any damage. Return whether there is no damage."""
    stores, journal, holder = output.stores(), output.read_journal(), output.lease().holder()
    if holder:
        print(f"A job is running ({holder}), at: {journal.get('stage') or 'its start'}.")
    else:
        print(
            "The last job finished."
            if journal.get("finished")
            else "The last job stopped early. Run it again to resume."
        )
    damage = [error for store in stores.values() for error in store.damage(verify)]
    for name, store in stores.items():
        committed = store.committed(stale=True)
        running = [
            path.partition("/")[2] for path in journal.get("running", ()) if path.startswith(f"{name}.zarr/")
        ]
        for group in dict.fromkeys([*committed, *running]):
            if any((error.group.store, error.group.name) == (store.folder, group) for error in damage):
                state = "damaged"
            elif group in committed and group not in running:
                state = "done" if f"{name}.zarr/{group}" in journal.get("done", ()) else "stale"
            else:
                state = "running" if holder else "unfinished"
                state += f", {len(store.group(group).manifests())} blocks stored"
            print(f"  {f'{name}.zarr/{group}':<32}{state}")
    for name, store in stores.items():
        if not any(error.group == store.group("images") for error in damage):
            for image, cause in failed_images(store):
                print(printable(f"Failed in [{name}]: {image}: {cause}"))
    for error in damage:
        print(error)
    if verify and not damage:
        print("Every checksum is right.")
    return not damage
