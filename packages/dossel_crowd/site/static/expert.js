// The experts' pages: signing in and out, and deciding a chip.

import { ask, attempt, find, findAll, flip, onKey, view } from "./common.js";

const post = (path, body, then) =>
  attempt(async () => {
    await ask(path, body);
    then ? location.assign(then) : location.reload();
  });

find("#sign-in")?.addEventListener("submit", (event) => {
  event.preventDefault();
  post("/expert/sign-in", { token: find("#token").value });
});
find("#sign-out")?.addEventListener("click", () => ask("/expert/sign-out", {}).finally(() => location.reload()));

const review = find("#review");
if (review) {
  view(review, JSON.parse(review.dataset.view));
  const decisions = findAll(".decisions button");
  for (const button of decisions) {
    button.onclick = () => {
      const decision = { label: JSON.parse(button.dataset.label), caption: find("#caption").value };
      post(`/expert/chips/${review.dataset.chip}`, decision, review.dataset.then);
    };
  }
  onKey((key) => (key === "f" ? flip() : decisions.find((button) => button.dataset.key === key)?.click()));
}
