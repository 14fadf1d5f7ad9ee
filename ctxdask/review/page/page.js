// What the page is showing, and what each action does. The server holds all that must last.

import { Unreachable, edits, get, post, searches, upload } from "./api.js";
import { hasExamples, renderBars } from "./bars.js";
import { askLabel, complain, number, say } from "./dom.js";
import { Editor } from "./editor.js";
import { Grid } from "./grid.js";

const MAX_CROP_BYTES = 32 * 2 ** 20;

export class Page {
  // Where the person is. It is kept in the address, for a reload.
  label = ""; // "" while a new one has no name
  view = "collection"; // or "finds", or "judged"
  round = 0; // 0 is the latest
  page = 1;
  part = ""; // of a name
  answer = "yes";

  state = null; // from the server
  shownLabel = ""; // that of the cards
  paging = { page: 1, pages: 1 };
  saving = 0;
  searching = false;
  lettered = false; // each find has a key that rejects it
  #nextRefresh = null;
  #stopped = false;

  grid = new Grid({ onClick: (card, data) => this.#click(card, data), onSeen: () => this.#render() });
  editor = new Editor(this);

  async start() {
    const kept = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    this.state = await get("state");
    const label = this.state.labels.find(({ name }) => name === kept.label);
    if (!label || !["finds", "collection", "judged"].includes(kept.view)) {
      return this.chooseLabel(this.state.labels[0]?.name ?? "");
    }
    return this.go({ label: label.name, view: kept.view, page: Math.max(parseInt(kept.page) || 1, 1) });
  }

  get own() {
    return this.state.labels.find(({ name }) => name === this.label);
  }

  canSearch() {
    return hasExamples(this.own) && !this.state.advice;
  }

  get #where() {
    return JSON.stringify([this.label, this.view, this.round, this.page, this.part, this.answer]);
  }

  go(where) {
    Object.assign(this, where);
    return this.refresh();
  }

  /** Read the server's state, after the edits that are under way. Calls that wait together share one. */
  refresh() {
    return (this.#nextRefresh ??= edits(async () => {
      this.#nextRefresh = null;
      const [where, { label, view, round, page, part, answer }] = [this.#where, this];
      const state = await get("state", { label, round });
      const list = view !== "finds" && (await get(view === "judged" ? view : "images", { label, page, part, answer }));
      if (where !== this.#where) return;
      // The round is pinned, so that another tab's search does not change the cards under the pointer.
      Object.assign(this, { state, round: state.round }, list && { paging: list, page: list.page });
      this.shownLabel = label;
      this.grid.show(list ? list.cards : state.finds, this.#where, !list);
      const hash = `#${new URLSearchParams({ label, view, page: this.page })}`;
      if (hash !== location.hash) history.replaceState(null, "", hash);
      this.#render();
    }));
  }

  /** Follow other tabs, and edits to the file. */
  async poll() {
    if (document.hidden || !this.state || this.saving) return;
    try {
      await this.refresh();
      if (this.#stopped) say("");
      this.#stopped = false;
    } catch (error) {
      this.#stopped = error instanceof Unreachable;
      complain(error);
    }
  }

  #render() {
    if (this.state) renderBars(this, this.grid.cards);
  }

  async chooseLabel(label) {
    const own = this.state.labels.find(({ name }) => name === label);
    const ready = hasExamples(own) || own?.waiting;
    if (this.editor.isOpen) {
      const { image, size } = this.editor.item;
      this.label = label;
      this.editor.open({ image, size }, image);
      return this.go({ round: 0, view: label ? this.view : "collection" });
    }
    await this.go({ label, view: ready ? "finds" : "collection", round: 0, page: 1 });
    if (ready && !this.state.rounds.length) await this.search();
  }

  turn(step) {
    if (this.view !== "finds") return this.go({ page: Math.max(this.page + step, 1) });
    return this.go({ round: Math.max(this.round + step, 1) });
  }

  #click(card, data) {
    if (data.answer) this.judge([card], data.answer).catch(complain);
    else if ("open" in data || this.view !== "finds") this.openCurrent();
    else this.toggleRejected(card).catch(complain);
  }

  toggleRejected(card) {
    return this.judge([card], (card.saving ? card.wanted : card.item.answer) === "no" ? "" : "no");
  }

  openCurrent() {
    const { current, position, cards } = this.grid;
    if (current) this.editor.open(current.item, `${position + 1} of ${cards.length} · ${current.item.image}`);
  }

  step(by) {
    if (!this.grid.cards[this.grid.position + by]) return;
    this.grid.go(this.grid.position + by);
    this.openCurrent();
  }

  /** Run a change on the server. It resolves once that is on the disk. */
  async #edit(request) {
    this.saving++;
    this.#render();
    try {
      return await edits(request);
    } finally {
      this.saving--;
      this.refresh().catch(() => {}); // the next poll reports it
    }
  }

  save(verdicts, onlyNew = false, label = this.label) {
    return this.#edit(() => post("judge", {}, { label, verdicts, only_new: onlyNew }));
  }

  async judge(cards, answer, onlyNew = false) {
    if (answer === "yes") cards = cards.filter((card) => card.loaded);
    for (const card of cards) card.update({ saving: card.saving + 1, wanted: answer });
    let saved = false;
    try {
      // The cards' own label: after a switch, the old cards stay until the new ones have come.
      await this.save(cards.map(({ item: { image, box } }) => ({ image, box, answer })), onlyNew, this.shownLabel);
      saved = true;
    } finally {
      for (const card of cards) {
        const wanted = saved && card.saving === 1 ? null : card.wanted;
        card.update({ saving: card.saving - 1, wanted, item: saved ? { ...card.item, answer } : card.item });
      }
    }
  }

  async judgeCurrent(answer) {
    const { current, position } = this.grid;
    if (!current?.item.box) return;
    if (!this.grid.isOnScreen(current) && !current.broken) return this.grid.go(position);
    if (this.view === "finds") this.grid.go(position + 1);
    await this.judge([current], answer);
  }

  /** Judge the open finds that have been on screen. Then show those that have not, or else search again. */
  async judgeRest(answer) {
    if (this.searching) return;
    const open = this.view === "finds" ? this.grid.cards.filter((card) => card.open) : [];
    const [seen, unseen] = [open.filter((card) => card.seen), open.find((card) => !card.seen)];
    const finishing = seen.length > 0 && this.state.rounds[this.round - 1].finishing;
    if (unseen) this.grid.go(this.grid.cards.indexOf(unseen), "start");
    if (seen.length) await this.judge(seen, answer, true);
    if (this.grid.cards.some((card) => card.wanted && !card.saving)) {
      throw new Error("Some verdicts are not saved. Give them again, to go on.");
    }
    if (!unseen) await this.search(finishing);
  }

  async search(finishing = false) {
    const label = this.label;
    if (this.searching || !(hasExamples(this.own) || this.own?.waiting)) return;
    this.searching = true;
    try {
      await this.go({ view: "finds" });
      const found = await searches(() => post(finishing ? "finish" : "search", { label }));
      if (label === this.label && found) await this.go({ round: 0 });
      if (label === this.label && !found) {
        say(finishing ? `No likely “${label}” is left without a box in the accepted images.` : "No find is left.");
      }
    } finally {
      this.searching = false;
      this.#render();
    }
    if (label !== this.label && this.view === "finds" && !this.state.rounds.length) await this.search();
  }

  #askLabel(picture) {
    return askLabel(this.state.labels.map(({ name }) => name), this.label, picture);
  }

  /** Save a drawn box. A label's first example starts its search. Resolves to whether it was saved. */
  async draw(image, box) {
    const typed = this.label || (await this.#askLabel());
    if (!typed) return false;
    const known = this.state.labels;
    const { label } = await this.save([{ image, box, answer: "yes" }], false, typed);
    await this.go({ label, round: label === this.label ? this.round : 0 });
    if (!this.state.advice && !hasExamples(known.find(({ name }) => name === label))) {
      this.editor.close();
      this.search().catch(complain);
    }
    return true;
  }

  async addCrops(files) {
    if (!files.length || document.querySelector("#naming[open]")) return;
    if (this.state.advice) throw new Error(`A crop needs an index to search. Run: ${this.state.advice}`);
    const large = files.find((file) => file.size > MAX_CROP_BYTES);
    if (large) throw new Error(`${large.name} is over the limit of ${number(MAX_CROP_BYTES / 2 ** 20)} MiB.`);
    let label = await this.#askLabel(files[0]);
    if (!label) return;
    for (const file of files) {
      ({ label } = await this.#edit(() => upload(label, file)).catch((error) => {
        throw new Error(`${file.name}: ${error.message}`);
      }));
    }
    this.editor.close();
    await this.go({ label, round: 0 });
    await this.search();
  }

  async undo() {
    const { label, description, round } = await this.#edit(() => post("undo"));
    if (!label) return;
    say(`Undid ${description} of “${label}”.`);
    if (this.editor.isOpen) return this.editor.refresh();
    await this.go(round && this.view === "finds" ? { label, round } : {});
    if (!this.own) await this.chooseLabel(this.state.labels[0]?.name ?? "");
  }

  /** A change with no answer to show: "restore", "forget" or "remove-crop". */
  command(name, query = {}) {
    return this.#edit(() => post(name, { label: this.label, ...query }));
  }
}
