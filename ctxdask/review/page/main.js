// The page's inputs: buttons, keys and dropped files.

import { $, ANSWERS, complain } from "./dom.js";
import { LETTERS } from "./grid.js";
import { Page } from "./page.js";

const POLL_MS = 3000;
const page = new Page();
const attempt = async (action, ...values) => {
  try {
    if (page.state) await action(...values);
  } catch (error) {
    complain(error);
  }
};
const toggle = (view) => page.own && page.go({ view: page.view === view ? "finds" : view, page: 1 });
const showManual = () => $("#manual").showModal();

const CLICKS = {
  "#labels": ({ label }) => page.chooseLabel(label),
  "#views": ({ view }) => page.go({ view, page: 1 }),
  "#answers": ({ answer }) => page.go({ answer, page: 1 }),
  "#rounds": ({ round }) => page.go({ round: Number(round) }),
  "#crops": ({ digest }) => page.command("remove-crop", { digest }),
  "#undo, #editor-undo": () => page.undo(),
  "#help, #export": showManual,
  "#previous-page": () => page.turn(-1),
  "#next-page": () => page.turn(1),
  "#restore": () => page.command("restore"),
  "#forget": () => page.command("forget"),
  "#choose, #add-crop": () => $("#file-input").click(),
  "#finish": () => page.search(true),
  "#search": () => page.search(),
  "#reject": () => page.judgeRest("no"),
  "#accept": () => page.judgeRest("yes"),
  "#previous-image": () => page.step(-1),
  "#next-image": () => page.step(1),
};

const KEYS = {
  Enter: (event) => (page.view === "finds" ? page.judgeRest(event.shiftKey ? "no" : "yes") : page.openCurrent()),
  " ": () => page.openCurrent(),
  ArrowLeft: () => page.grid.move(-1, 0),
  ArrowRight: () => page.grid.move(1, 0),
  ArrowUp: () => page.grid.move(0, -1),
  ArrowDown: () => page.grid.move(0, 1),
  x: () => page.go({ lettered: page.view === "finds" }),
  Escape: () => page.go({ lettered: false }),
  r: () => page.search(),
  f: () => page.canSearch() && page.search(true),
  c: () => toggle("collection"),
  v: () => toggle("judged"),
  "[": () => page.turn(-1),
  "]": () => page.turn(1),
  "+": () => page.grid.zoom(1),
  "-": () => page.grid.zoom(-1),
  ...Object.fromEntries(Object.entries(ANSWERS).map(([key, answer]) => [key, () => page.judgeCurrent(answer)])),
};

function actionOf(event) {
  const key = event.key === "=" ? "+" : event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey && (() => page.undo());
  if (page.lettered && page.view === "finds" && !page.editor.isOpen && LETTERS.includes(key)) {
    const card = page.grid.cards[LETTERS.indexOf(key)];
    return () => card && page.grid.isOnScreen(card) && page.toggleRejected(card);
  }
  if (key === "u") return () => page.undo();
  if (key === "?") return showManual;
  if (key === "l") return () => page.chooseLabel("");
  const label = /^[1-9]$/.test(key) && page.state?.labels[key - 1];
  if (label) return () => page.chooseLabel(label.name);
  return page.editor.isOpen ? page.editor.action(key) : KEYS[key];
}

addEventListener("keydown", (event) => {
  const pressing = event.target.matches("button") && ["Enter", " "].includes(event.key);
  if (pressing || event.altKey || $(".panel[open]") || event.target.matches("input, select")) return;
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not judge what nobody has looked at.
  if (!event.repeat || event.key.startsWith("Arrow")) attempt(action, event);
});

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (event.detail) button.blur(); // or Enter and Space would press it again
  const selector = Object.keys(CLICKS).find((each) => button.closest(each));
  if (selector) attempt(CLICKS[selector], button.dataset);
});

$("#part").oninput = ({ target }) => attempt(() => page.go({ part: target.value, page: 1 }));
$("#page").onchange = ({ target }) => attempt(() => page.go({ page: Math.min(Math.max(parseInt(target.value) || 1, 1), page.paging.pages) }));
for (const input of [$("#part"), $("#page")]) input.onkeyup = ({ key }) => key === "Enter" && input.blur();
$("#editor-label").onchange = ({ target }) => {
  target.blur();
  attempt(() => page.chooseLabel(target.value));
};

const addCrops = (files) => attempt(() => page.addCrops([...files]));
$("#file-input").onchange = ({ target }) => {
  addCrops(target.files);
  target.value = "";
};
addEventListener("paste", (event) => addCrops(event.clipboardData.files));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") addCrops(event.dataTransfer.files);
  });
}

addEventListener("beforeunload", (event) => page.saving && event.preventDefault());
addEventListener("focus", () => page.poll());
setInterval(() => page.poll(), POLL_MS);
page.start().catch(complain);
