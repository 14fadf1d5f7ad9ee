// One whole image, on which boxes are judged, mended and drawn.

import { edits, get, loadPicture, searches } from "./api.js";
import { $, $$, ANSWERS, SEEN_MS, clamp, complain, element, place, say } from "./dom.js";

const HANDLES = ["n", "s", "w", "e", "nw", "ne", "sw", "se"];
const CLICK_PIXELS = 4; // a shorter drag is a click
const SMALLEST_SIDE = 3;
const SAME_FIND = 0.4; // IoU, as in the search
const PADDING = 28;

const area = ([x0, y0, x1, y1]) => Math.max(x1 - x0, 0) * Math.max(y1 - y0, 0);
const same = (one, other) => String(one) === String(other);

function iou(a, b) {
  const shared = area(a.map((value, n) => (n < 2 ? Math.max : Math.min)(value, b[n])));
  return shared / (area(a) + area(b) - shared);
}

/** The box that a drag from `from` to `to` makes, by the `sides` that it holds. */
function dragged({ box, sides, from }, to, size) {
  const shift = [0, 1].map((axis) => to[axis] - from[axis]);
  if (!sides) {
    const kept = shift.map((by, axis) => clamp(by, -box[axis], size[axis] - box[axis + 2]));
    return box.map((value, n) => value + kept[n % 2]);
  }
  const [x0, y0, x1, y1] = box.map((value, n) =>
    sides.includes("wnes"[n]) ? clamp(value + shift[n % 2], 0, size[n % 2]) : value);
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

export class Editor {
  item = null; // the card's image, size and any box
  #judged = []; // the image's verdicts, of every label
  #offered = []; // its finds
  #selected = null; // a box
  #drag = null;
  #zoom = 1;
  #shownAt = Infinity; // when the picture and the latest finds were all there
  #loaded = false;
  #dialog = $("#editor");
  #viewport = $("#viewport");
  #stage = $("#stage");

  /** `page` has the current `label`, and `save`, `draw`, `step` and `canSearch`. */
  constructor(page) {
    this.page = page;
    this.#stage.onpointerdown = (event) => this.#press(event);
    this.#stage.onpointermove = (event) => this.#pull(event);
    this.#stage.onpointerup = () => this.#release().catch(complain);
    this.#stage.onpointercancel = () => this.#endDrag();
    this.#viewport.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.#zoomTo(this.#zoom * Math.exp(-clamp(event.deltaY, -40, 40) / 150), this.#pointOf(event), event);
    }, { passive: false });
    for (const button of $$("#editor [data-answer]")) button.onclick = () => this.#answer(button.dataset.answer);
    $("#accept-shown").onclick = () => this.#acceptOffered();
    $("#zoom").onclick = () => this.#toggleZoom();
    $("#close").onclick = () => this.close();
    new ResizeObserver(() => this.isOpen && this.#resize()).observe(this.#viewport);
  }

  get isOpen() {
    return this.#dialog.open;
  }

  open(item, title) {
    this.item = item = { ...item };
    [this.#judged, this.#offered, this.#selected] = [[], item.box ? [item.box] : [], item.box ?? null];
    [this.#zoom, this.#loaded, this.#drag, this.sharp] = [1, false, null, false];
    if (item.answer) this.#judged = [{ ...item, label: this.page.label }];
    $("#image-name").textContent = title;
    this.#stage.replaceChildren();
    if (!this.isOpen) this.#dialog.showModal();
    this.#resize();
    this.#load(Math.ceil((Math.max(this.#stage.clientWidth, this.#stage.clientHeight) * devicePixelRatio) / 512) * 512);
    this.#render();
    this.refresh().catch(complain);
    this.#offer();
  }

  close() {
    this.#dialog.close();
  }

  #load(side) {
    const [image, item] = [element("img", { alt: "" }), this.item];
    image.onload = () => {
      if (item !== this.item || this.#loaded) return;
      [this.#loaded, this.#shownAt] = [true, performance.now()];
      this.#render();
    };
    image.onerror = () => item === this.item && say("This image cannot be read.", { error: true });
    this.#stage.insertBefore(image, this.#stage.querySelector(".box"));
    loadPicture(image, { image: item.image, side }, { first: true });
  }

  /** Read the image's verdicts again. */
  async refresh() {
    const item = this.item;
    const judged = await edits(() => get("boxes", { image: item.image }));
    if (item !== this.item) return;
    this.#judged = judged;
    this.#render();
  }

  /** Add the image's other likely finds, unless the person has moved on by the search's turn. */
  #offer() {
    const [item, label] = [this.item, this.page.label];
    const wanted = () => this.isOpen && item === this.item && label === this.page.label;
    if (!this.page.canSearch()) return;
    searches(async () => {
      const finds = wanted() ? await get("likely", { image: item.image, label }) : [];
      const more = finds.map((find) => find.box).filter((box) => this.#offered.every((own) => iou(box, own) <= SAME_FIND));
      if (!wanted() || !more.length) return;
      this.#offered.push(...more);
      this.#shownAt = performance.now();
      this.#render();
    }).catch(complain);
  }

  /** The current label's boxes: those with a verdict, then the finds that have none. */
  get #boxes() {
    const own = this.#judged.filter(({ label }) => label === this.page.label);
    const open = this.#offered.filter((box) => own.every((verdict) => iou(box, verdict.box) <= SAME_FIND));
    return [...own, ...open.map((box) => ({ box, answer: "" }))];
  }

  get #current() {
    return this.#boxes.find(({ box }) => same(box, this.#selected));
  }

  #node({ box, answer, label }, kind = "") {
    const node = element("div", { className: `box ${kind}`, data: { verdict: answer } });
    if (answer && kind) node.append(element("span", { className: "tag" }, answer === "yes" ? label : answer));
    if (kind === "selected") node.append(...HANDLES.map((sides) => element("div", { className: "handle", data: { sides } })));
    return place(node, box, [0, 0, ...this.item.size]);
  }

  #render() {
    if (this.#drag) return;
    const [boxes, current] = [this.#boxes, this.#current];
    const others = this.#judged.filter(({ label, answer }) => label !== this.page.label && answer === "yes");
    for (const node of $$("#stage .box")) node.remove();
    this.#stage.append(
      ...others.map((verdict) => this.#node(verdict, "other")),
      ...boxes.map((each) => this.#node(each, same(each.box, this.#selected) ? "selected" : "")),
    );
    const open = boxes.filter(({ answer }) => !answer).length;
    for (const button of $$("#editor [data-answer]")) {
      button.disabled = !this.#loaded || !current || current.answer === button.dataset.answer;
    }
    $("#accept-shown").hidden = open < (current && !current.answer ? 2 : 1);
    $("#accept-shown").disabled = !this.#loaded;
    $("#accept-shown span").textContent = open > 1 ? `Accept all ${open} yellow boxes` : "Accept the yellow box";
    const thing = this.page.label ? `“${this.page.label}”` : "object";
    $("#editor-hint").textContent = current
      ? `Drag the box’s edges to mend it, which accepts it. Drag elsewhere to box another ${thing}.`
      : `Drag a box around the ${thing}.${boxes.length ? " Click a box to judge or mend it." : ""}`;
  }

  async #save(verdicts, onlyNew = false) {
    await this.page.save(verdicts.map((verdict) => ({ image: this.item.image, ...verdict })), onlyNew);
    await this.refresh();
  }

  #answer(answer) {
    const [current, boxes] = [this.#current, this.#boxes];
    if (!current || !this.#loaded) return;
    const next = !current.answer && boxes.find((each) => !each.answer && !same(each.box, current.box));
    if (next) this.#select(next.box);
    this.#save([{ box: current.box, answer }]).catch(complain);
  }

  #acceptOffered() {
    if (this.#zoom > 1) return this.#zoomTo(1); // some of them may be out of view
    const open = this.#boxes.filter(({ answer }) => !answer);
    if (!open.length || !this.#loaded || performance.now() - this.#shownAt < SEEN_MS) return;
    this.#save(open.map(({ box }) => ({ box, answer: "yes" })), true).catch(complain);
  }

  #select(box) {
    this.#selected = box;
    this.#render();
    $("#stage .selected")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  #pointOf(event) {
    const [{ left, top, width, height }, size] = [this.#stage.getBoundingClientRect(), this.item.size];
    return [(event.clientX - left) / width, (event.clientY - top) / height].map((share, axis) => share * size[axis]);
  }

  #press(event) {
    if (event.button || !event.isPrimary || !this.#loaded) return;
    const from = this.#pointOf(event);
    const held = event.target.closest(".selected") && this.#current;
    const start = held ? { held, box: held.box, sides: event.target.dataset.sides } : { box: [...from, ...from], sides: "se" };
    this.#drag = { ...start, from, pixel: [event.clientX, event.clientY] };
    this.#stage.setPointerCapture(event.pointerId);
  }

  #pull(event) {
    const drag = this.#drag;
    if (!drag || drag.released) return;
    if (!drag.node && Math.hypot(event.clientX - drag.pixel[0], event.clientY - drag.pixel[1]) < CLICK_PIXELS) return;
    drag.node ??= drag.held ? $("#stage .selected") : this.#stage.appendChild(element("div", { className: "box" }));
    drag.node.classList.add("unsaved");
    drag.result = dragged(drag, this.#pointOf(event), this.item.size).map((value) => Math.round(10 * value) / 10);
    place(drag.node, drag.result, [0, 0, ...this.item.size]);
  }

  async #release() {
    const drag = this.#drag;
    if (!drag || drag.released) return;
    drag.released = true;
    const { result: box, held, from: [x, y] } = drag;
    try {
      if (!box) {
        const under = this.#boxes.map((each) => each.box).filter((b) => b[0] <= x && x <= b[2] && b[1] <= y && y <= b[3]);
        const [smallest = null] = under.sort((a, b) => area(a) - area(b));
        this.#selected = same(smallest, this.#selected) ? null : smallest;
      } else if (Math.min(box[2] - box[0], box[3] - box[1]) >= SMALLEST_SIDE) {
        if (held) await this.#save([{ box, was: held.box, answer: "yes" }]);
        else if (await this.page.draw(this.item.image, box)) await this.refresh();
        if (drag === this.#drag) this.#selected = box;
      }
    } finally {
      if (drag === this.#drag) this.#endDrag();
    }
  }

  #endDrag() {
    this.#drag = null;
    this.#render();
  }

  #resize() {
    const { offsetWidth, offsetHeight } = this.#viewport;
    const [width, height] = this.item.size;
    const scale = Math.min((offsetWidth - PADDING) / width, (offsetHeight - PADDING) / height) * this.#zoom;
    Object.assign(this.#stage.style, { width: `${Math.floor(width * scale)}px`, height: `${Math.floor(height * scale)}px` });
  }

  get #centre() {
    const [x0, y0, x1, y1] = this.#current?.box ?? [0, 0, ...this.item.size];
    return [(x0 + x1) / 2, (y0 + y1) / 2];
  }

  /** Zoom, and scroll the image's `point` to under the `pointer`, or else to the middle. */
  #zoomTo(zoom, point = this.#centre, pointer = null) {
    this.#zoom = clamp(zoom, 1, 16);
    this.#resize();
    const [stage, view] = [this.#stage.getBoundingClientRect(), this.#viewport.getBoundingClientRect()];
    this.#viewport.scrollBy(
      stage.left + (stage.width * point[0]) / this.item.size[0] - (pointer?.clientX ?? view.left + view.width / 2),
      stage.top + (stage.height * point[1]) / this.item.size[1] - (pointer?.clientY ?? view.top + view.height / 2),
    );
    if (this.#zoom > 1 && !this.sharp) this.#load(4096);
    this.sharp ||= this.#zoom > 1;
  }

  #toggleZoom() {
    const [box, size] = [this.#current?.box, this.item.size];
    const filling = box ? Math.min(size[0] / (box[2] - box[0]), size[1] / (box[3] - box[1])) / 2 : 2;
    this.#zoomTo(this.#zoom > 1 ? 1 : clamp(filling, 1.5, 10));
  }

  /** What a key does here, if anything. */
  action(key) {
    const cycle = (step) => {
      const boxes = this.#boxes.map(({ box }) => box);
      const position = boxes.findIndex((box) => same(box, this.#selected));
      this.#select(boxes.at((position + step) % boxes.length) ?? null);
    };
    if (key in ANSWERS) return () => this.#answer(ANSWERS[key]);
    return {
      " ": () => this.close(),
      Enter: () => !$("#accept-shown").hidden && this.#acceptOffered(),
      ArrowLeft: () => this.page.step(-1),
      ArrowRight: () => this.page.step(1),
      ArrowUp: () => cycle(-1),
      ArrowDown: () => cycle(1),
      z: () => this.#toggleZoom(),
      "+": () => this.#zoomTo(this.#zoom * 1.5),
      "-": () => this.#zoomTo(this.#zoom / 1.5),
    }[key];
  }
}
