import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.localize.box_sums import PAD, pack, ring_reach, too_close
from ctxdask.localize.lanes import LANES, largest, load, reaching, spread, store


@kernel
def search(sums, theta, sizes, avoid, max_iou, floor):
    layers, rows, stride = sums.shape
    h, w = rows - 1, stride - 1 - 2 * PAD
    inner = np.empty(rows * LANES)
    outer = np.zeros(rows * LANES)
    scores = np.empty(LANES)
    best, key = max(floor, -1.7e308), 2**63 - 1
    for width in range(1, w + 1):
        across = ring_reach(theta, width)
        for x in range(0, w - width + 1, LANES):
            left, right = max(x - across, -PAD), min(x + width + across, w)
            for y in range(rows):
                at = y * stride + PAD
                store(inner, y * LANES, load(sums, at + x + width) - load(sums, at + x))
                if layers == 2:
                    at += rows * stride
                    store(outer, y * LANES, load(sums, at + right) - load(sums, at + left))
            for height in range(1, rows):
                if sizes[height, width] == -np.inf:
                    continue
                size = spread(sizes[height, width])
                down = ring_reach(theta, height)
                for y in range(rows - height):
                    lanes = load(inner, (y + height) * LANES) - load(inner, y * LANES)
                    lanes = (
                        lanes
                        + (
                            load(outer, min(y + height + down, h) * LANES)
                            - load(outer, max(y - down, 0) * LANES)
                        )
                        + size
                    )
                    if reaching(lanes, spread(best)):
                        store(scores, 0, lanes)
                        for lane in range(min(LANES, w - width + 1 - x)):
                            box = (x + lane, y, x + lane + width, y + height)
                            if scores[lane] > best or (scores[lane] == best and pack(*box) < key):
                                if not too_close(avoid, 0, len(avoid), max_iou, box, box):
                                    best, key = scores[lane], pack(*box)
    return best, key
