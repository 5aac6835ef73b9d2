// The fleet as one square for each node. It is a canvas, so the document does not grow with the fleet.

import { fill, h } from "./dom.js";
import { blameOf, counted, hrefOf, labelOf, toneOf } from "./parts.js";

const HEADING_HEIGHT = 26;
/** Squares shrink, down to the least size, until the map is about this tall. */
const WANTED_HEIGHT = 400;
const [LEAST_SIZE, GREATEST_SIZE] = [5, 30];

/** @typedef {{node: Machine, x: number, y: number}} Cell */

/** For those who cannot tell the colours apart: lines across a square, as from x, from y, to x and to y. */
const [SLASH, BACKSLASH, BAR, STROKE] = [
  [0, 1, 1, 0],
  [0, 0, 1, 1],
  [0, 0.5, 1, 0.5],
  [0.5, 0, 0.5, 1],
];
/** @type {Partial<Record<Tone, number[][]>>} */
const MARKS = { host: [SLASH, BACKSLASH], service: [STROKE], client: [SLASH], held: [BAR] };
const FAULTS = { host: "host's fault", service: "service's fault", client: "client's doing" };

/**
 * How a node is drawn, and what the legend calls that.
 * @param {Machine} node
 * @returns {{name: string, tone: Tone}}
 */
export function lookOf({ problem, holds, provision_state }) {
  if (problem) return { name: FAULTS[blameOf(problem)], tone: blameOf(problem) };
  if (holds.length) return { name: "maintenance", tone: "held" };
  return { name: provision_state, tone: toneOf(provision_state) };
}

export class FleetMap {
  #canvas = h("canvas", {
    tabindex: "0",
    role: "application",
    "aria-label": "Map of the nodes. The arrow keys choose one, and Enter opens it.",
    keydown: (event) => this.#onKey(event),
    pointermove: (event) => this.#choose(this.#cellAt(event)),
    click: (event) => this.#open(this.#cellAt(event)),
    focus: () => this.#choose(this.#chosenCell() ?? this.#rows[0]?.[0]),
  });
  #caption = h("p", { class: "caption", "aria-live": "polite" });
  element = h("div", { class: "map" }, this.#canvas, this.#caption);

  /** @type {[string, Machine[]][]} */
  #groups = [];
  /** @type {Cell[][]} */
  #rows = [];
  #size = GREATEST_SIZE;
  /** @type {string | undefined} */
  #chosen;

  /** @param {[string, Machine[]][]} groups */
  draw(groups = this.#groups) {
    this.#groups = groups;
    const width = this.element.clientWidth;
    const count = groups.reduce((sum, [, nodes]) => sum + nodes.length, 0);
    const room = Math.max(WANTED_HEIGHT - groups.length * HEADING_HEIGHT, WANTED_HEIGHT / 2) * width;
    const size = (this.#size = Math.max(
      LEAST_SIZE,
      Math.min(GREATEST_SIZE, Math.floor(Math.sqrt(room / count)) || 0),
    ));
    const columns = Math.max(1, Math.floor(width / size));

    this.#rows = [];
    let height = 0;
    const headings = groups.map(([name, nodes]) => {
      const heading = {
        text: `${name}  ·  ${counted(nodes.length, "node")}`,
        y: height + HEADING_HEIGHT - 8,
      };
      height += HEADING_HEIGHT;
      for (let first = 0; first < nodes.length; first += columns, height += size) {
        this.#rows.push(
          nodes.slice(first, first + columns).map((node, column) => ({ node, x: column * size, y: height })),
        );
      }
      return heading;
    });

    this.#canvas.width = width * devicePixelRatio;
    this.#canvas.height = (height + 2) * devicePixelRatio;
    this.#canvas.style.height = `${height + 2}px`;
    this.#paint(headings);
    const node = this.#chosenCell()?.node;
    fill(this.#caption, node ? describe(node) : "Point at a node, or choose one with the arrow keys.");
  }

  /** @param {{text: string, y: number}[]} headings */
  #paint(headings) {
    const pen = this.#canvas.getContext("2d");
    if (!pen) return;
    const names = [
      "host",
      "service",
      "client",
      "bad",
      "held",
      "busy",
      "good",
      "free",
      "idle",
      "panel",
      "text",
      "dim",
    ];
    const colours = Object.fromEntries(names.map((name) => [name, this.#colour(name)]));
    const use = (/** @type {string} */ name) => (pen.fillStyle = pen.strokeStyle = colours[name] ?? "");
    const side = this.#size - (this.#size > 12 ? 3 : 1);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `13px ${getComputedStyle(this.element).fontFamily}`;
    use("dim");
    headings.forEach(({ text, y }) => pen.fillText(text, 0, y));

    pen.lineWidth = Math.max(1, side / 10);
    for (const { node, x, y } of this.#rows.flat()) {
      const { tone } = lookOf(node);
      use(tone);
      pen.fillRect(x, y, side, side);
      if (side < 9) continue;
      const inset = (/** @type {number} */ share = 0) => side * (0.28 + 0.44 * share);
      use("panel");
      pen.beginPath();
      for (const [fromX, fromY, toX, toY] of MARKS[tone] ?? []) {
        pen.moveTo(x + inset(fromX), y + inset(fromY));
        pen.lineTo(x + inset(toX), y + inset(toY));
      }
      pen.stroke();
    }
    const chosen = this.#chosenCell();
    use("text");
    pen.lineWidth = 2;
    if (chosen) pen.strokeRect(chosen.x, chosen.y, side, side);
  }

  /** A canvas cannot read light-dark(), so an element resolves it. */
  #colour(/** @type {string} */ name) {
    this.#canvas.style.color = `var(--${name})`;
    return getComputedStyle(this.#canvas).color;
  }

  #chosenCell() {
    return this.#chosen ? this.#rows.flat().find(({ node }) => node.uuid === this.#chosen) : undefined;
  }

  /** @param {MouseEvent} event */
  #cellAt({ offsetX, offsetY }) {
    const row = this.#rows.find(([first]) => first && offsetY >= first.y && offsetY < first.y + this.#size);
    return row?.[Math.floor(offsetX / this.#size)];
  }

  /** @param {Cell | undefined} cell */
  #choose(cell) {
    if (!cell || cell.node.uuid === this.#chosen) return;
    this.#chosen = cell.node.uuid;
    this.draw();
  }

  /** @param {Cell | undefined} cell */
  #open(cell) {
    if (cell) location.hash = hrefOf("nodes", cell.node.uuid);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const [cells, cell] = [this.#rows.flat(), this.#chosenCell() ?? this.#rows[0]?.[0]];
    if (!cell) return;
    if (event.key === "Enter") return this.#open(cell);
    const [place, row] = [cells.indexOf(cell), this.#rows.findIndex((others) => others.includes(cell))];
    const inRow = (/** @type {number} */ index) => this.#rows[index]?.findLast(({ x }) => x <= cell.x);
    const moves = new Map([
      ["ArrowLeft", cells[place - 1]],
      ["ArrowRight", cells[place + 1]],
      ["ArrowUp", inRow(row - 1)],
      ["ArrowDown", inRow(row + 1)],
      ["Home", cells[0]],
      ["End", cells.at(-1)],
    ]);
    if (!moves.has(event.key) || event.altKey) return;
    event.preventDefault();
    this.#choose(moves.get(event.key));
  }
}

/** @param {Machine} node */
function describe(node) {
  const facts = [
    node.provision_state,
    node.power_state,
    node.holds.length > 0 && "in maintenance",
    node.problem && `${node.problem.code}, ${FAULTS[blameOf(node.problem)]}`,
  ];
  return [
    h("strong", {}, labelOf(node)),
    ` ${[...facts, node.owner ?? "no conductor"].filter(Boolean).join(" · ")}`,
  ];
}
