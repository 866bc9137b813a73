// The labelling page: shows a sheet, keeps its marks, and sends them.

import { ask, attempt, find, findAll, flip, images, offerDates, onKey, showDate, view } from "./common.js";

const STEPS = { arrowleft: -1, arrowright: 1, arrowup: -3, arrowdown: 3 };
const [grid, send, zoom] = ["#grid", "#send", "#zoom"].map(find);
const marked = new Set();
let sheet;
let current = 0;

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const markButton = (position) => grid.children[position]?.querySelector(".mark");

function cellElement(cell, position) {
  if (!cell) return Object.assign(document.createElement("div"), { className: "cell" });
  const element = find("#cell").content.firstElementChild.cloneNode(true);
  const [mark, enlarge] = element.children;
  mark.prepend(...images(cell.pictures));
  mark.disabled = !cell.asked;
  mark.ariaLabel = `Square ${position + 1}${cell.asked ? "" : ", needs no answer"}`;
  mark.querySelector(".badge").textContent = cell.asked ? position + 1 : "done";
  mark.onclick = () => toggle(position);
  mark.onfocus = mark.onpointermove = () => (current = position);
  enlarge.ariaLabel = `Enlarge square ${position + 1}`;
  enlarge.onclick = () => enlargeCell(position);
  return element;
}

function toggle(position) {
  const cell = sheet.cells[position];
  if (!cell?.asked || send.disabled) return;
  if (!marked.delete(cell.chip)) marked.add(cell.chip);
  current = position;
  showMarks();
}

function showMarks() {
  sheet.cells.forEach((cell, position) => cell && (markButton(position).ariaPressed = marked.has(cell.chip)));
  send.textContent = marked.size ? `Send ${marked.size}` : "Send none";
  find("#zoom-mark").ariaPressed = marked.has(sheet.cells[current]?.chip);
}

function enlargeCell(position) {
  const cell = sheet.cells[position];
  if (!cell) return;
  current = position;
  find("#zoom-mark").disabled = !cell.asked;
  zoom.showModal();
  view(zoom, cell);
  showMarks();
}

function showProgress({ decided, chips }) {
  find("#own").textContent = sheet.votes
    ? `You have checked ${counted(sheet.votes, "square")}, and marked ${sheet.marked.toLocaleString("en")}.`
    : "Welcome. Every square helps.";
  find("#bar").value = decided / Math.max(chips, 1);
  find("#overall").textContent = `Together: ${decided.toLocaleString("en")} of ${counted(chips, "square")} settled`;
}

async function show(reply) {
  const hadFocus = find("#task").contains(document.activeElement) || document.activeElement === document.body;
  const first = !sheet;
  sheet = reply.sheet;
  marked.clear();
  current = Math.max(sheet.cells.findIndex((cell) => cell?.asked), 0);
  grid.replaceChildren(...sheet.cells.map(cellElement));
  grid.classList.toggle("apart", !sheet.neighbours);
  grid.hidden = find("#actions").hidden = !sheet.question;
  find("#question").textContent = sheet.question ?? "Thank you. Nothing is left for you to check.";
  find("#hint").textContent = !sheet.question
    ? "New squares may come later."
    : `Mark each square where the answer is yes.${sheet.neighbours ? "" : " They are in no order."}`;
  offerDates(find("#actions"), sheet.cells.filter(Boolean));
  showDate("after");
  showMarks();
  showProgress(reply);
  if (hadFocus && !first) markButton(current)?.focus({ preventScroll: true });
  // A square that nobody saw must not be sent as a no.
  await Promise.all(findAll("#grid img").map((image) => image.decode())).catch(() => {
    sheet.unseen = true;
    throw new Error("Some pictures did not load.");
  });
}

/** An answer that fails keeps its marks. Sending it again is safe: a sheet counts once. */
async function exchange(path, body) {
  send.disabled = grid.ariaBusy = true;
  await attempt(async () => show(await ask(path, body)));
  const usable = Boolean(sheet && !sheet.unseen);
  find("#again").hidden = usable;
  send.disabled = !(usable && sheet.question);
  grid.ariaBusy = false;
}

function move(step) {
  for (let position = current + step; position >= 0 && position < sheet.cells.length; position += step) {
    if (sheet.cells[position]?.asked) return markButton(position).focus();
  }
}

onKey((key, target) => {
  if (!sheet?.question) return false;
  const onGrid = target.matches("body, .mark");
  if (key === "f") flip();
  else if (key === "z") zoom.open ? zoom.close() : enlargeCell(current);
  else if (zoom.open) return false;
  else if (/^[1-9]$/.test(key)) toggle(key - 1);
  else if (key in STEPS && onGrid) move(STEPS[key]);
  else if (key === "enter" && onGrid) send.click();
  else return false;
  return true;
});

send.onclick = () => exchange("/api/answer", { sheet: sheet.number, marked: [...marked] });
find("#again").onclick = () => exchange("/api/sheet", {});
find("#zoom-mark").onclick = () => toggle(current);
find("#zoom-close").onclick = () => zoom.close();
exchange("/api/sheet", {});
