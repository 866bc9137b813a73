// The campaign's map: a square for each chip, coloured by its label.

import { ask, attempt, find, findAll } from "./common.js";

const LEAST_SIDE = 3;
const REACH = 10;
const [canvas, choice] = ["#map", "#layer"].map(find);
const colours = Object.fromEntries(
  findAll(".legend li").map((entry) => [entry.className, getComputedStyle(entry, "::before").backgroundColor]),
);
let squares = [];
let camera = { x: 0, y: 0, scale: 1 };
let drag;

const onScreen = ([x, y, side]) => [
  (x - camera.x) * camera.scale + canvas.clientWidth / 2,
  (y - camera.y) * camera.scale + canvas.clientHeight / 2,
  Math.max(side * camera.scale, LEAST_SIDE),
];

function draw() {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const square of squares) {
    const [x, y, whole] = onScreen(square);
    const side = whole > 8 ? whole - 1 : whole;
    pen.fillStyle = colours[square[3]];
    pen.fillRect(x - side / 2, y - side / 2, side, side);
  }
}

function showLayer(layer) {
  squares = layer.squares;
  const span = (axis) =>
    squares.reduce(
      ([low, high], square) => [Math.min(low, square[axis] - square[2]), Math.max(high, square[axis] + square[2])],
      [Infinity, -Infinity],
    );
  const [[west, east], [north, south]] = [span(0), span(1)];
  const scale = Math.min(canvas.clientWidth / (east - west), canvas.clientHeight / (south - north));
  camera = { x: (west + east) / 2, y: (north + south) / 2, scale };
  find("#extent").textContent = `${squares.length.toLocaleString("en")} chips, ${layer.extent}.`;
  draw();
}

function magnify(factor) {
  camera.scale *= factor;
  draw();
}

function chipAt({ offsetX, offsetY }) {
  let nearest = { distance: Infinity };
  for (const square of squares) {
    const [x, y, side] = onScreen(square);
    const distance = Math.max(Math.abs(x - offsetX), Math.abs(y - offsetY));
    if (distance < Math.min(nearest.distance, Math.max(side / 2, REACH))) nearest = { distance, chip: square[4] };
  }
  return nearest.chip;
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  drag = { left: event.clientX, top: event.clientY, from: { ...camera }, moved: false };
};
canvas.onpointermove = (event) => {
  if (!drag) return;
  const [right, down] = [event.clientX - drag.left, event.clientY - drag.top];
  drag.moved ||= Math.hypot(right, down) > REACH / 2;
  camera.x = drag.from.x - right / camera.scale;
  camera.y = drag.from.y - down / camera.scale;
  draw();
};
canvas.onpointerup = (event) => {
  const chip = drag && !drag.moved && chipAt(event);
  drag = undefined;
  if (chip) location.assign(`/expert/chips/${chip}`);
};
canvas.onpointercancel = () => (drag = undefined);
find("#nearer").onclick = () => magnify(2);
find("#further").onclick = () => magnify(0.5);
addEventListener("resize", draw);

attempt(async () => {
  const layers = await ask("/expert/map.json");
  choice.append(...layers.map((layer) => new Option(layer.name)));
  choice.onchange = () => showLayer(layers[choice.selectedIndex]);
  if (layers.length) choice.onchange();
});
