// What the volunteers' and the experts' pages share.

export const find = (selector) => document.querySelector(selector);
export const findAll = (selector) => [...document.querySelectorAll(selector)];

/** Gets JSON, or with a body, posts it. Throws an error that is worded for the user. */
export async function ask(path, body) {
  const posting = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { ...(body && posting), signal: AbortSignal.timeout(20000) }).catch(() => {
    throw new Error("There is no connection. Nothing is lost: try again.");
  });
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.detail ?? `The site answered ${response.status}. Try again.`);
  return content;
}

/** Runs some work, and shows its error on the page. Returns whether it went well. */
export async function attempt(work) {
  find("#fault").textContent = "";
  try {
    await work();
    return true;
  } catch (error) {
    find("#fault").textContent = error.message;
    return false;
  }
}

/** Both dates lie on top of each other, so flipping needs no download. */
export function images(pictures) {
  return pictures.map((name, position) => {
    const className = position < pictures.length - 1 ? "before" : "after";
    return Object.assign(new Image(), { src: `/pictures/${name}`, alt: "", draggable: false, className });
  });
}

export function showDate(which) {
  document.body.dataset.date = which;
  for (const button of findAll(".dates button")) button.ariaPressed = button.dataset.date === which;
}

export function flip() {
  if (find(".dates:not([hidden])")) showDate(document.body.dataset.date === "before" ? "after" : "before");
}

/** Offers before and after where the views have both, with the dates that they all share. */
export function offerDates(within, views) {
  const pairs = views.filter((view) => view.pictures.length > 1);
  const group = within.querySelector(".dates");
  group.hidden = !pairs.length;
  group.querySelectorAll("small").forEach((label, position) => {
    const dates = new Set(pairs.map((view) => view.dates[position]));
    label.textContent = dates.size === 1 ? ([...dates][0] ?? "") : "";
  });
}

/** Fills the viewer. Its slider zooms about the middle, and dragging or scrolling moves. */
export function view(within, chip) {
  const [frame, layers, slider] = [".viewer", ".viewer .layers", ".magnify input"].map((s) => within.querySelector(s));
  layers.replaceChildren(...images(chip.pictures));
  offerDates(within, [chip]);
  slider.oninput = () => {
    const across = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    const down = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    layers.style.width = `${100 * slider.value}%`;
    frame.scrollTo(across * frame.scrollWidth - frame.clientWidth / 2, down * frame.scrollHeight - frame.clientHeight / 2);
  };
  frame.onpointermove = (event) => {
    if (event.pointerType === "mouse" && event.buttons) frame.scrollBy(-event.movementX, -event.movementY);
  };
  slider.value = 1;
  slider.oninput();
}

/** Calls `act` with each plain key, and it returns true for those that it took. */
export function onKey(act) {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=range])")) return;
    if (event.repeat && event.key !== "Tab" && !event.key.startsWith("Arrow")) return event.preventDefault();
    if (act(event.key.toLowerCase(), event.target)) event.preventDefault();
  });
}

for (const button of findAll(".dates button")) button.onclick = () => showDate(button.dataset.date);
