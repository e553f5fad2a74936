const SVG = "http://www.w3.org/2000/svg";
const byId = (id) => document.getElementById(id);

/** An element. Children that are strings become text, never markup. */
function make(tag, attributes, ...children) {
  const node = tag.startsWith("svg:") ? document.createElementNS(SVG, tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function button(attributes, onPress, ...children) {
  const node = make("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", onPress);
  return node;
}

/** A mode's name or a case id, which wraps between its parts. */
const wrappable = (name) => name.split(/(?=\+)|(?<=,)/).flatMap((part) => [part, make("wbr", {})]);
const badge = (verdict) => make("span", { class: `badge ${verdict}` }, verdict);
const thousands = (count) => count.toLocaleString("en");

function rough(value) {
  if (value === null) return "–";
  if (!Number.isFinite(value)) return "NaN or Inf";
  return value === 0 || (value >= 0.01 && value < 1000) ? String(+value.toPrecision(2)) : value.toExponential(1).replace("+", "");
}

function duration(micros) {
  const [size, unit] = micros < 1000 ? [micros, "µs"] : [micros / 1000, "ms"];
  return `${+size.toPrecision(3)} ${unit}`;
}
