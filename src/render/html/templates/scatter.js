/** The share of an axis that zero, and values that are not finite, each get at its ends. */
const LANE = 0.13;
const LINE_HEIGHT = 14;

/** Round values from one at or under `low` to one at or over `high`, as [logarithm, label]. Both are logarithms too. */
function roundValues(low, high, most) {
  const digits = high - low < 1.5 ? [1, 2, 5] : [1];
  const step = Math.max(1, Math.ceil((high - low) / most));
  const all = [];
  for (let power = step * (Math.floor(low / step) - 1); power <= high + 2 * step; power += step) {
    for (const digit of digits) all.push([power + Math.log10(digit), power >= -2 && power <= 3 ? String(Number(`${digit}e${power}`)) : `${digit}e${power}`]);
  }
  const first = all.findLastIndex(([at]) => at <= low);
  return all.slice(first, Math.max(first + 1, all.findIndex(([at]) => at >= high)) + 1);
}

/** A log scale with about `most` ticks. It places a value at a share of the axis, from 0 to 1. */
function logScale(values, most) {
  let [low, high, hasZero, hasInfinite] = [Infinity, -Infinity, false, false];
  for (const value of values) {
    if (value <= 0) hasZero = true;
    else if (!Number.isFinite(value)) hasInfinite = true;
    else [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  const round = low > high ? [] : roundValues(Math.log10(low), Math.log10(high), most);
  const [first, last] = [hasZero ? LANE : 0, hasInfinite ? 1 - LANE : 1];
  const share = (at) => first + ((at - round[0][0]) / (round.at(-1)[0] - round[0][0])) * (last - first);
  const ticks = round.map(([at, label]) => [share(at), label]);
  if (hasZero) ticks.push([0, "0"]);
  if (hasInfinite) ticks.push([1, "NaN"]);
  return { ticks, place: (value) => (value <= 0 ? 0 : Number.isFinite(value) ? share(Math.log10(value)) : 1) };
}

const SHAPES = {
  ok: "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  degraded: "m0-5.5l5 9h-10z",
  destroying: "m-4-4l8 8m0-8l-8 8",
};

/**
 * Fills `frame` with a plot on log axes. Each point is { x, y, result, ring, label }, and `hint` gives its tooltip.
 * Points that would cover each other are drawn once, so any number of them is quick. One with a label is always drawn.
 */
function scatter(frame, points, { titles, size: [widest, height], diagonal, hint, onOpen }) {
  // Drawn at its true size, so that text stays legible in a narrow window.
  const width = Math.max(240, Math.min(widest, frame.clientWidth));
  const area = { left: 58, right: width - 18, top: 16, bottom: height - 46 };
  const { left, right, top, bottom } = area;
  const [across, up] = [(share) => left + share * (right - left), (share) => bottom + share * (top - bottom)];
  const [xs, ys] = [points.map((point) => point.x), points.map((point) => point.y)];
  const x = logScale(diagonal ? xs.concat(ys) : xs, Math.min(8, (right - left) / 70));
  const y = diagonal ? x : logScale(ys, 7);
  const plot = make("svg:svg", { class: "scatter", viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": titles.join(" against ") });
  frame.replaceChildren(plot);
  const add = (tag, attributes, ...children) => plot.appendChild(make(`svg:${tag}`, attributes, ...children));
  const text = (attributes, words) => add("text", { "text-anchor": "middle", ...attributes }, words);
  for (const [share, label] of x.ticks) {
    add("path", { class: "rule", d: `M${across(share)} ${top}V${bottom + 4}` });
    text({ x: across(share), y: bottom + 21 }, label);
  }
  for (const [share, label] of y.ticks) {
    add("path", { class: "rule", d: `M${left - 4} ${up(share)}H${right}` });
    text({ x: left - 10, y: up(share) + 4, "text-anchor": "end" }, label);
  }
  text({ transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, titles[0]);
  text({ x: (left + right) / 2, y: height - 6 }, titles[1]);
  if (diagonal) add("line", { class: "diagonal", x1: left, y1: bottom, x2: right, y2: top });

  const placed = points.map((point) => ({ ...point, px: across(x.place(point.x)), py: up(y.place(point.y)) }));
  const piles = groupBy(placed, ({ px, py, result, ring, label }) => label || `${px >> 2} ${py >> 2} ${result.verdict} ${ring}`);
  const spots = [...piles.values()].map((pile) => ({ ...pile[0], others: pile.length - 1 }));
  spots.sort((a, b) => Boolean(a.label) - Boolean(b.label) || a.result.gravity - b.result.gravity);
  for (const { px, py, result, ring, others } of spots) {
    if (ring) add("circle", { class: "ring", cx: px, cy: py, r: 8.5 });
    const title = make("svg:title", {}, hint(result) + (others > 0 ? `\nand ${thousands(others)} more at this spot` : ""));
    const mark = add("path", { class: `mark ${result.verdict}`, d: `M${px} ${py}${SHAPES[result.verdict] ?? SHAPES.destroying}` }, title);
    mark.addEventListener("click", () => onOpen(result));
  }
  // Lines lie under every label.
  const [leaders, taken] = [add("g", {}), []];
  for (const spot of spots.filter(({ label }) => label)) {
    const node = add("text", { class: "label" }, `${spot.label}: ${spot.result.mode}`);
    if (node.getComputedTextLength() > 0.7 * (right - left)) node.textContent = spot.label;
    const { box, leader } = placeLabel(spot, node.getComputedTextLength(), area, spots, taken);
    taken.push({ box, leader });
    node.setAttribute("x", box.left);
    node.setAttribute("y", box.bottom - 3);
    leaders.append(make("svg:line", { class: "leader", ...leader }));
  }
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The shortest line from a spot to a box. */
const leaderTo = (box, { px, py }) => ({ x1: px, y1: py, x2: clamp(px, box.left, box.right), y2: clamp(py, box.top, box.bottom) });

/** A place for a spot's label: within the area, clear of the labels that are `taken`, over few marks, and near. */
function placeLabel(spot, width, area, spots, taken) {
  const length = ({ x1, y1, x2, y2 }) => Math.hypot(x2 - x1, y2 - y1);
  const around = ({ x1, y1, x2, y2 }) => ({ left: Math.min(x1, x2), right: Math.max(x1, x2), top: Math.min(y1, y2), bottom: Math.max(y1, y2) });
  const meet = (a, b) => a.left < b.right + 6 && b.left < a.right + 6 && a.top < b.bottom + 3 && b.top < a.bottom + 3;
  const choice = (box) => {
    const leader = leaderTo(box, spot);
    let cost = length(leader);
    for (const other of spots) if (length(leaderTo(box, other)) < (other.label ? 14 : 6)) cost += other.label ? 1e4 : 60;
    for (const other of taken) cost += 1e6 * meet(box, other.box) + 500 * (meet(box, around(other.leader)) + meet(around(leader), other.box));
    return { box, leader, cost };
  };
  const choices = [];
  for (const shift of [18, 48, -width - 18, -width - 48, -width / 2]) {
    const left = clamp(spot.px + shift, area.left + 2, area.right - width);
    for (let top = area.top; top + LINE_HEIGHT <= area.bottom; top += 4) choices.push(choice({ left, right: left + width, top, bottom: top + LINE_HEIGHT }));
  }
  return choices.reduce((best, other) => (other.cost < best.cost ? other : best));
}
