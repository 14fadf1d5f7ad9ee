// Everything around the cards: the labels, the rounds, the hints and the buttons' words.

import { address } from "./api.js";
import { $, $$, count, element, fill, number } from "./dom.js";

const ROUNDS_SHOWN = 6;
const VERDICTS = { yes: "Accepted", no: "Rejected", skip: "Skipped" };

export const hasExamples = (label) => Boolean(label && (label.yes || label.crops.length));

function mark(buttons, isCurrent) {
  for (const button of buttons) button.ariaCurrent = isCurrent(button.dataset);
}

function labels({ state, label }) {
  const tab = ({ name, yes }) => element("button", { data: { label: name }, ariaCurrent: name === label },
    element("span", { className: "name" }, name),
    element("span", { className: "count", title: `${number(yes)} accepted` }, number(yes)));
  const adding = () => element("button", { data: { label: "" }, ariaCurrent: !label }, "+ New label");
  const all = state.labels.some(({ name }) => name === label) || !label ? state.labels : [...state.labels, { name: label, yes: 0 }];
  fill($("#labels"), [all, label], () => [...all.map(tab), adding()]);
  const choices = [...all.map(({ name }) => [name, name]), ["", "New label…"]];
  fill($("#editor-label"), choices, () => choices.map(([value, text]) => element("option", { value }, text)));
  $("#editor-label").value = label;
}

function rounds({ state }) {
  const bar = ({ yes, no, open, finishing }, n) => {
    const share = Math.round((100 * yes) / (yes + no));
    const title = `Round ${n + 1}${finishing ? ", in the accepted images" : ""}: ${yes} right, ${no} wrong`;
    const properties = { title, className: finishing ? "finishing" : "", ariaCurrent: n + 1 === state.round };
    // The wrong finds are judged first, so a share means nothing until the right ones are too.
    const settled = open ? yes > 0 && n + 1 < state.rounds.length : yes + no > 0;
    const button = element("button", { ...properties, data: { round: n + 1 } }, settled ? `${share}%` : "…");
    button.style.setProperty("--share", `${settled ? share : 0}%`);
    return button;
  };
  const first = Math.max(Math.min(state.rounds.length - ROUNDS_SHOWN, state.round - 2), 0);
  fill($("#rounds"), [state.rounds, state.round], () =>
    [element("span", {}, "Right, by round"), ...state.rounds.map(bar).slice(first, first + ROUNDS_SHOWN)]);
}

function hint({ view, label, state, lettered }, own) {
  if (view === "judged") return ["Click one to see its image, or change its verdict."];
  if (view === "collection") return hasExamples(own) ? [`Click an image to box each “${label}” in it.`] : [];
  if (!state.finds.length) return [];
  const [action, more] = lettered
    ? ["Type the letter of", " Esc: the other keys"]
    : ["Click", " Space: whole image · X: by keys"];
  return [element("b", {}, `${action} each one that is not “${label}”,`), " then accept the rest.",
    element("span", { className: "soft wide" }, more)];
}

function emptyText({ view, label, searching, part, state }, own) {
  if (view === "collection") return `No image’s name holds “${part}”.`;
  if (view === "judged") return "There are none yet.";
  if (searching) return `Searching ${count(state.images, "image")} for “${label}”…`;
  return hasExamples(own) || own?.waiting ? "Press “Search again” to see finds." : "Draw an example in the collection first.";
}

function footer({ view, searching, state }, own, cards) {
  const open = view === "finds" ? cards.filter((card) => card.open) : [];
  const seen = open.filter((card) => card.seen).length;
  const some = seen < open.length ? `these ${seen}` : seen === cards.length ? `all ${seen}` : `the other ${seen}`;
  const next = seen < open.length ? `show ${open.length - seen} more` : state.advice ? "show more" : "search again";
  const canSearch = hasExamples(own) || own?.waiting;
  $("footer").hidden = !own;
  $("#accept span").textContent = seen ? `Accept ${some} and ${next}` : next[0].toUpperCase() + next.slice(1);
  $("#reject span").textContent = seen ? `Reject ${some}` : "Reject the rest";
  if (open.length && !cards.some((card) => card.seen)) $("#accept span").textContent = "Accept the rest";
  if (searching) $("#accept span").textContent = "Searching…";
  $("#accept kbd").textContent = view === "finds" ? "Enter" : "R";
  $("#accept").disabled = searching || !canSearch;
  $("#reject").disabled = searching || !seen;
  $("#search").disabled = searching || !canSearch;
  $("#finish").disabled = searching || !hasExamples(own);
  $("#search").hidden = $("#reject").hidden = !open.length;
  $("#finish").hidden = Boolean(state.advice);
  $("#add-crop").hidden = view === "finds" || Boolean(state.advice);
  if (own) {
    const skipped = own.skip ? `, ${number(own.skip)} skipped` : "";
    const kind = state.rounds[state.round - 1]?.finishing ? "in accepted images " : "";
    const round = view === "finds" && state.round ? `Round ${state.round} ${kind}· ` : "";
    $("#tally").textContent = `${round}${number(own.yes)} accepted, ${number(own.no)} rejected${skipped}`;
  }
}

function crops({ view, answer }, own) {
  const digests = view === "judged" && answer === "yes" ? own?.crops ?? [] : [];
  $("#crops").hidden = !digests.length;
  fill($("#crops"), digests, () => digests.map((digest) => element("figure", {},
    element("img", { src: address(`crop/${digest}`), alt: "A crop that was dropped in" }),
    element("button", { data: { digest } }, "Remove crop"))));
}

export function renderBars(page, cards) {
  const { state, view, label, paging } = page;
  const own = state.labels.find(({ name }) => name === label);
  document.title = `${label ? `${label} · ` : ""}ctxdask review`;
  labels(page);
  rounds(page);
  footer(page, own, cards);
  crops(page, own);
  mark($$("#views button"), (data) => data.view === view);
  mark($$("#answers button"), (data) => data.answer === page.answer);
  for (const button of $$("#views button")) button.disabled = !own && button.dataset.view !== "collection";
  for (const button of $$("#answers button")) {
    button.textContent = `${VERDICTS[button.dataset.answer]} ${number(own?.[button.dataset.answer] ?? 0)}`;
  }
  $("#grid").classList.toggle("lettered", page.lettered && view === "finds");
  $("#hint").replaceChildren(...hint(page, own));
  $("#empty").textContent = emptyText(page, own);
  $("#saved").textContent = page.saving ? "Saving…" : state.undo ? `Saved in ${state.file}` : "";
  $("#lost span").textContent = `${count(state.lost, "verdict")} made here ${state.lost === 1 ? "is" : "are"} no longer in ` +
    `${state.file}. A spreadsheet may have saved an older copy over it.`;
  $("#advice code").textContent = state.advice;
  $("#file").textContent = state.file;
  fill($("#command"), state.export, () => [`${state.export} --format yolo --split 0.2 --to dataset`]);
  for (const button of $$("#undo, #editor-undo")) Object.assign(button, { disabled: !state.undo, title: `Undo ${state.undo}` });
  if (view !== "finds") {
    if (document.activeElement !== $("#page")) $("#page").value = paging.page;
    $("#pages").textContent = `of ${number(paging.pages)}`;
    $("#previous-page").disabled = paging.page <= 1;
    $("#next-page").disabled = paging.page >= paging.pages;
  }
  const shown = {
    "#rounds": view === "finds" && state.rounds.length,
    "#answers": view === "judged",
    "#part": view === "collection",
    "#pager": view !== "finds" && paging.pages > 1,
    "#start": view === "collection" && !hasExamples(own),
    "#empty": !cards.length && $("#crops").hidden,
    "#progress": page.searching,
    "#lost": state.lost,
    "#advice": state.advice,
  };
  for (const [selector, on] of Object.entries(shown)) $(selector).hidden = !on;
}
