// The cards: their layout, the cursor, and which of them the person has had on screen.

import { loadPicture } from "./api.js";
import { $, SEEN_MS, clamp, count, element, place } from "./dom.js";

const GAP = 8;
const SURROUNDINGS = 1.6; // times the box's longer side
const TICK_MS = 100;
export const LETTERS = [..."abcdefghijklmnopqrstuvwxyz1234"];
const BADGES = { yes: "✓ Yes", no: "✕ No", skip: "Skipped", "": "" };
const BUTTONS = { yes: "Yes", no: "No", skip: "Skip" };

/** A square around the box, moved and cut to lie in the image. */
function regionOf({ box, size }) {
  if (!box) return [0, 0, ...size];
  const side = Math.max(SURROUNDINGS * Math.max(box[2] - box[0], box[3] - box[1]), 48);
  const [x, y] = [0, 1].map((axis) => {
    const length = Math.min(Math.round(side), size[axis]);
    const start = clamp(Math.round((box[axis] + box[axis + 2] - length) / 2), 0, size[axis] - length);
    return [start, start + length];
  });
  return [x[0], y[0], x[1], y[1]];
}

class Card {
  saving = 0; // requests under way
  wanted = null; // the answer of the last of them, kept if it failed
  shownMs = 0;
  loaded = false;
  broken = false;

  constructor(item) {
    this.item = item;
    const region = regionOf(item);
    const [width, height] = [region[2] - region[0], region[3] - region[1]];
    this.frame = element("div", { className: "frame" });
    this.frame.style.width = `${(100 * width) / Math.max(width, height)}%`;
    this.frame.style.height = `${(100 * height) / Math.max(width, height)}%`;
    this.badge = element("span", { className: "badge" });
    this.letter = element("kbd", { className: "letter" });
    this.node = element("div", { className: "card", title: item.image }, this.frame, this.badge, this.letter);
    if (item.box) {
      this.query = { image: item.image, region };
      this.frame.append(place(element("div", { className: "box" }), item.box, region));
      const buttons = Object.entries(BUTTONS).map(([answer, text]) =>
        element("button", { tabIndex: -1, data: { answer } }, text));
      const open = element("button", { tabIndex: -1, title: "The whole image (Space)", data: { open: "" } }, "Open");
      this.node.append(element("div", { className: "buttons" }, ...buttons, open));
    } else {
      this.query = { image: item.image };
      this.node.append(element("div", { className: "caption" }, item.image));
    }
  }

  /** Load the picture, or a sharper one if the card has outgrown it. */
  load(side) {
    if (side <= this.side) return;
    this.side = side;
    const image = element("img", { alt: "" });
    image.onload = () => this.update({ loaded: true });
    image.onerror = () => this.update({ broken: !this.loaded });
    this.frame.insertBefore(image, this.frame.querySelector(".box"));
    loadPicture(image, { ...this.query, side });
  }

  get seen() {
    return this.shownMs >= SEEN_MS;
  }

  /** Whether it still needs a verdict. One whose saving failed is left to the person. */
  get open() {
    return Boolean(this.item.box) && !this.item.answer && !this.wanted && !this.broken;
  }

  update(fields = {}) {
    Object.assign(this, fields);
    const { answer = "", accepted } = this.item;
    const unsaved = !this.saving && this.wanted !== null;
    for (const [name, on] of Object.entries({ loaded: this.loaded, broken: this.broken, unsaved })) {
      this.node.classList.toggle(name, on);
    }
    this.node.dataset.verdict = accepted ? "yes" : answer;
    const settled = accepted ? `✓ ${count(accepted, "box", "es")}` : BADGES[answer];
    this.badge.textContent = this.saving ? "Saving…" : unsaved ? "Not saved" : settled;
  }
}

export class Grid {
  cards = [];
  position = 0;
  #scope;
  #fit = false;
  #columns = 1;
  #zoom = 0;
  #main = $("main");
  #node = $("#grid");

  /** `onClick` gets the card and the pressed button's data; `onSeen` is called when more cards are seen. */
  constructor({ onClick, onSeen }) {
    const positionOf = (event) => this.cards.findIndex((card) => card.node.contains(event.target));
    this.#node.addEventListener("pointermove", (event) => {
      if (positionOf(event) >= 0 && (event.movementX || event.movementY)) this.#point(positionOf(event));
    });
    this.#node.addEventListener("click", (event) => {
      if (positionOf(event) < 0) return;
      this.#point(positionOf(event));
      this.#node.focus({ preventScroll: true });
      onClick(this.current, event.target.closest("button")?.dataset ?? {});
    });
    new ResizeObserver(() => this.#layOut()).observe(this.#main);
    setInterval(() => this.#watch() && onSeen(), TICK_MS);
  }

  get current() {
    return this.cards[this.position];
  }

  /** Show `items`, keeping the cards that are there if `scope` is the same. With `fit`, all on one screen. */
  show(items, scope, fit) {
    const key = (item) => JSON.stringify([item.image, item.box]);
    const known = new Map(scope === this.#scope ? this.cards.map((card) => [key(card.item), card]) : []);
    const cards = items.map((item) => {
      const card = known.get(key(item)) ?? new Card(item);
      known.delete(key(item));
      card.update({ item });
      return card;
    });
    if (cards.length !== this.cards.length || cards.some((card, n) => card !== this.cards[n])) {
      const allNew = !cards.some((card) => this.cards.includes(card));
      this.#node.replaceChildren(...cards.map((card) => card.node));
      if (allNew) [this.position, this.#main.scrollTop] = [0, 0];
    }
    cards.forEach((card, n) => (card.letter.textContent = LETTERS[n] ?? ""));
    [this.cards, this.#scope, this.#fit] = [cards, scope, fit];
    this.#layOut();
    this.#point(this.position);
  }

  #layOut() {
    const style = getComputedStyle(this.#main);
    const width = this.#main.clientWidth - 2 * parseFloat(style.paddingLeft);
    const height = this.#main.clientHeight - 2 * parseFloat(style.paddingTop);
    const across = (columns) => (width + GAP) / columns - GAP;
    const whole = (columns) =>
      Math.min(across(columns), (height + GAP) / Math.ceil(this.cards.length / columns) - GAP, 340);
    const best = this.cards.map((_, n) => n + 1).reduce((a, b) => (whole(b) > whole(a) ? b : a), 1);
    const fits = this.#fit && whole(best) >= 120;
    const usual = fits ? best : Math.max(Math.round(width / 210), 2);
    this.#zoom = clamp(this.#zoom, -6, usual - 1);
    this.#columns = usual - this.#zoom;
    const side = Math.floor(fits && !this.#zoom ? whole(best) : Math.min(across(this.#columns), height));
    this.#node.style.setProperty("--columns", this.#columns);
    this.#node.style.setProperty("--side", `${side}px`);
    for (const card of this.cards) card.load(Math.ceil((side * devicePixelRatio) / 128) * 128);
  }

  zoom(step) {
    this.#zoom += step;
    this.#layOut();
    this.go(this.position);
  }

  #point(position) {
    this.position = clamp(position, 0, Math.max(this.cards.length - 1, 0));
    this.cards.forEach((card, n) => card.node.classList.toggle("current", n === this.position));
  }

  go(position, block = "nearest") {
    this.#point(position);
    this.current?.node.scrollIntoView({ block });
  }

  move(columns, rows) {
    const position = this.position + columns + rows * this.#columns;
    if (position >= 0) this.go(position);
  }

  /** Whether a card's picture is there, with nine tenths of it in the window. */
  isOnScreen(card) {
    const [own, view] = [card.node.getBoundingClientRect(), this.#main.getBoundingClientRect()];
    return card.loaded && Math.min(own.bottom, view.bottom) - Math.max(own.top, view.top) >= 0.9 * own.height;
  }

  #watch() {
    if (document.hidden || $("dialog[open]")) return false;
    const unseen = this.cards.filter((card) => !card.seen);
    for (const card of unseen) card.shownMs = this.isOnScreen(card) ? card.shownMs + TICK_MS : 0;
    return unseen.some((card) => card.seen || card.broken);
  }
}
