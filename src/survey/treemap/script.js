"use strict";

// Names come from the files, so they are only ever set as text or as an attribute's value.

const LEVELS_SHOWN = 3;
const LABEL_HEIGHT = 20;
const MIN_LABEL_WIDTH = 36;
const MIN_TILE_AREA = 12;
const PADDING = 3;
const MAX_ROWS = 500;

const data = JSON.parse(document.getElementById("data").textContent);
const lowerCaseNames = data.names.map((name) => name.toLowerCase());
const [pathBar, searchBox, summary, map, list] =
  ["path", "search", "summary", "map", "list"].map((id) => document.getElementById(id));

// The names of the nodes that lead from the root to the one that fills the map.
let zoom = [];
let root;

// The node for `tile` with only what has each of `words` in its name, or in a name above it.
function matching(tile, words) {
  const missing = words.filter((word) => !lowerCaseNames[tile.name].includes(word));
  const name = data.names[tile.name];
  if (tile.children) {
    const node = group(name, tile.children, missing);
    return node.children.length > 0 ? node : null;
  }
  if (missing.length > 0) {
    return null;
  }
  if ("remainder" in tile) {
    return { name, kind: "remainder", size: tile.remainder, kernels: 0 };
  }
  return { name, kind: "kernel", size: tile.size, kernels: 1 };
}

function group(name, tiles, words) {
  const children = tiles.map((tile) => matching(tile, words)).filter(Boolean);
  children.sort((one, other) => other.size - one.size);

  const node = { name, kind: "group", size: 0, kernels: 0, children };
  for (const child of children) {
    child.parent = node;
    node.size += child.size;
    node.kernels += child.kernels;
  }
  return node;
}

function pathTo(node) {
  return node.parent ? [...pathTo(node.parent), node] : [node];
}

// The search may have removed the end of the path.
function zoomedNode() {
  let node = root;
  for (const name of zoom) {
    const child = node.children.find((child) => child.children && child.name === name);
    if (!child) {
      break;
    }
    node = child;
  }
  return node;
}

function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB"];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

function describe(node) {
  const kernels = node.kernels === 1 ? "1 kernel" : `${node.kernels.toLocaleString("en")} kernels`;
  return `${formatSize(node.size)}, ${kernels}`;
}

// Divides `area` among `nodes`, which are sorted by size, into boxes that are nearly square. The
// method is that of "Squarified Treemaps" by Bruls, Huizing and van Wijk.
function squarify(nodes, area) {
  const total = nodes.reduce((sum, node) => sum + node.size, 0);
  const scale = (area.width * area.height) / total;
  const areas = nodes.map((node) => node.size * scale).filter((size) => size >= MIN_TILE_AREA);

  const boxes = [];
  const free = { ...area };
  while (boxes.length < areas.length) {
    const row = nextRow(areas, boxes.length, Math.min(free.width, free.height));
    placeRow(row, free, boxes);
  }
  return boxes;
}

// Takes areas from `start` on for as long as that makes the most oblong of their boxes less so.
function nextRow(areas, start, length) {
  let sum = 0;
  let best = Infinity;
  let end = start;
  for (; end < areas.length; end++) {
    sum += areas[end];
    const squaredThickness = (sum / length) ** 2;
    const ratio = Math.max(areas[start] / squaredThickness, squaredThickness / areas[end]);
    if (ratio > best) {
      break;
    }
    best = ratio;
  }
  return areas.slice(start, end);
}

// Lays `row` along the shorter side of `free`, which shrinks by as much.
function placeRow(row, free, boxes) {
  const [along, across, length, thickness] = free.width < free.height
    ? ["left", "top", "width", "height"]
    : ["top", "left", "height", "width"];
  const rowThickness = row.reduce((sum, size) => sum + size, 0) / free[length];

  let position = free[along];
  for (const size of row) {
    const boxLength = size / rowThickness;
    boxes.push({ [along]: position, [across]: free[across], [length]: boxLength, [thickness]: rowThickness });
    position += boxLength;
  }
  free[across] += rowThickness;
  free[thickness] -= rowThickness;
}

// The instances of a template differ only from their arguments on.
function label(node) {
  return node.kind === "kernel" ? node.name.slice(Math.max(node.name.indexOf("<"), 0)) : node.name;
}

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function zoomTo(node) {
  zoom = pathTo(node).slice(1).map((step) => step.name);
  draw();
}

function drawChildren(parent, area, depth, parentHue) {
  squarify(parent.children, area).forEach((box, index) => {
    const node = parent.children[index];
    // Steps of the golden angle keep neighbours' colours apart.
    const hue = depth === 0 ? 210 + index * 137.5 : parentHue;
    const hasLabel = box.width >= MIN_LABEL_WIDTH && box.height >= LABEL_HEIGHT;

    const tile = element("div", `tile ${node.kind}`, hasLabel ? label(node) : "");
    tile.title = `${node.name}\n${describe(node)}`;
    tile.onclick = () => zoomTo(node.children ? node : parent);
    tile.style.setProperty("--hue", hue);
    tile.style.setProperty("--depth", depth);
    for (const [property, pixels] of Object.entries(box)) {
      tile.style[property] = `${pixels}px`;
    }
    map.append(tile);

    if (node.children && hasLabel && depth + 1 < LEVELS_SHOWN) {
      drawChildren(node, belowLabel(box), depth + 1, hue);
    }
  });
}

function belowLabel(box) {
  return {
    left: box.left + PADDING,
    top: box.top + LABEL_HEIGHT,
    width: box.width - 2 * PADDING,
    height: box.height - LABEL_HEIGHT - PADDING,
  };
}

function zoomButton(node, isEnabled, ...contents) {
  const button = document.createElement("button");
  button.append(...contents);
  button.disabled = !isEnabled;
  button.onclick = () => zoomTo(node);
  return button;
}

function drawList(parent) {
  list.replaceChildren();
  for (const node of parent.children.slice(0, MAX_ROWS)) {
    const row = document.createElement("li");
    const size = element("span", "size", formatSize(node.size));
    row.append(zoomButton(node, Boolean(node.children), size, element("span", "name", node.name)));
    list.append(row);
  }
  if (parent.children.length > MAX_ROWS) {
    list.append(element("li", "", `and ${parent.children.length - MAX_ROWS} more`));
  }
}

function draw() {
  const node = zoomedNode();
  pathBar.replaceChildren(...pathTo(node).map((step) => zoomButton(step, step !== node, step.name)));
  if (node.children.length > 0) {
    summary.textContent = `${describe(node)}. Sizes are those of the decompressed code. Click to zoom in.`;
  } else {
    summary.textContent = searchBox.value ? "Nothing matches." : "There is no device code.";
  }

  drawList(node);
  map.replaceChildren();
  drawChildren(node, { left: 0, top: 0, width: map.clientWidth, height: map.clientHeight }, 0, 0);
}

function search() {
  const words = searchBox.value.toLowerCase().split(/\s+/).filter(Boolean);
  root = group("All files", data.files, words);
  draw();
}

if (data.files.length === 1) {
  zoom = [data.names[data.files[0].name]];
}
searchBox.oninput = search;
window.onresize = draw;
search();
