// The two kinds of chart: a line with a band, and a forest plot of effects.

/** A line chart's size, and the margins that hold its labels. */
const CHART = { width: 440, height: 190, left: 46, right: 18, top: 14, bottom: 24 };
const LABEL_GAP = 16;

/** Returns a few round numbers, evenly spaced, that reach from `low` or less to `high` or more. */
function ticks(low, high) {
  const range = high - low || Math.abs(high) || 1;
  const roughStep = range / 3;
  const powerOfTen = 10 ** Math.floor(Math.log10(roughStep));
  const roundSteps = [1, 2, 5, 10].map((factor) => factor * powerOfTen);
  const step = roundSteps.find((size) => size >= roughStep);

  const first = Math.floor(low / step);
  const last = Math.max(Math.ceil(high / step), first + 1);
  const levels = [];
  for (let multiple = first; multiple <= last; multiple++) {
    levels.push(Number((multiple * step).toPrecision(6))); // 0.3, and not 0.30000000000000004
  }
  return levels;
}

/** Cuts a list of points at those without a y, which are left out. */
function unbrokenStretches(points) {
  const stretches = [[]];
  for (const point of points) {
    if (point.y === null) {
      stretches.push([]);
    } else {
      stretches.at(-1).push(point);
    }
  }
  return stretches;
}

/**
 * Draws a line through points of the form { x, label, y, low, high }.
 *
 * A y of null breaks the line. `low` and `high`, if given, bound a band around it. `title`
 * is for screen readers, and `suffix` follows each y that is written.
 */
function lineChart(points, { title, suffix = "", fromZero = false }) {
  const { width, height, left, right, top, bottom } = CHART;
  const known = points.filter((point) => point.y !== null);

  // The scale ignores the band, which may run off the top. Otherwise a thin period's wide interval
  // would flatten the line.
  const lowest = Math.min(...known.map((point) => point.y));
  const highest = Math.max(...known.map((point) => point.y));
  const levels = fromZero ? ticks(0, highest * 1.1) : ticks(lowest, highest);

  function pixelX(x) {
    const first = points[0].x;
    const last = points.at(-1).x;
    const fraction = last > first ? (x - first) / (last - first) : 0.5;
    return left + (width - left - right) * fraction;
  }

  function pixelY(y) {
    const fraction = (levels.at(-1) - y) / (levels.at(-1) - levels[0]);
    return top + (height - top - bottom) * fraction;
  }

  function coordinates(stretch, key) {
    return stretch.map((point) => `${pixelX(point.x)},${pixelY(point[key] ?? point.y)}`).join(" ");
  }

  function drawLevel(level) {
    const y = pixelY(level);
    return [
      svg("line", { class: "grid", x1: left, x2: width - right, y1: y, y2: y }),
      svg("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, formatNumber(level) + suffix),
    ];
  }

  function drawLabel(point) {
    const x = pixelX(point.x);
    return svg("text", { x, y: height - 6, "text-anchor": "middle" }, point.label);
  }

  function drawStretch(stretch) {
    const upperEdge = coordinates(stretch, "high");
    const lowerEdge = coordinates([...stretch].reverse(), "low");
    return [
      svg("polygon", { class: "band", points: `${upperEdge} ${lowerEdge}` }),
      svg("polyline", { class: "line", points: coordinates(stretch, "y") }),
    ];
  }

  function drawPoint(point) {
    const x = pixelX(point.x);
    const y = pixelY(point.y);
    const tooltip = svg("title", {}, `${point.label}: ${formatNumber(point.y)}${suffix}`);
    return svg("circle", { class: "dot", cx: x, cy: y, r: 2.5 }, tooltip);
  }

  // A label is left out if it would touch the one before it, or the edge.
  const labelled = [];
  let freeFrom = 0;
  for (const point of points) {
    const halfWidth = (LETTER_WIDTH * point.label.length) / 2;
    const x = pixelX(point.x);
    if (x - halfWidth >= freeFrom && x + halfWidth <= width) {
      labelled.push(point);
      freeFrom = x + halfWidth + LABEL_GAP;
    }
  }
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    levels.map(drawLevel),
    labelled.map(drawLabel),
    unbrokenStretches(points).map(drawStretch),
    known.map(drawPoint),
  );
}

/** Returns a function that draws an effect and its interval, 120 by 16, on the rows' scale. */
function intervalDrawer(rows) {
  const lowest = Math.min(0, ...rows.map((row) => row.low));
  const highest = Math.max(0, ...rows.map((row) => row.high));

  function pixelX(effect) {
    return 4 + (112 * (effect - lowest)) / (highest - lowest || 1);
  }

  return ({ effect, low, high }) => [
    svg("line", { class: "zero", x1: pixelX(0), x2: pixelX(0), y1: 0, y2: 16 }),
    svg("line", { class: "line", x1: pixelX(low), x2: pixelX(high), y1: 8, y2: 8 }),
    svg("circle", { class: "dot", cx: pixelX(effect), cy: 8, r: 3 }),
  ];
}

/** Writes an effect's interval, as " (+1.2 to +3.4)". */
function intervalText({ low, high }) {
  return ` (${formatSigned(low)} to ${formatSigned(high)})`;
}

/** Draws a table of effects. A row is { name, effect, low, high }, and may have a `link`. */
function forestPlot(rows) {
  const drawInterval = intervalDrawer(rows);

  function drawRow(row) {
    const picture = svg("svg", { viewBox: "0 0 120 16", "aria-hidden": "true" }, drawInterval(row));
    const interval = html("span", { class: "quiet small" }, intervalText(row));
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, row.link ?? row.name),
      html("td", {}, picture),
      html("td", {}, formatSigned(row.effect), interval),
    );
  }

  return html("table", { class: "forest" }, rows.map(drawRow));
}

/** Draws the same as one picture, which can be saved. */
function forestPicture(rows) {
  const drawInterval = intervalDrawer(rows);
  const left = 16 + LETTER_WIDTH * Math.max(...rows.map((row) => row.name.length));

  function drawRow(row, position) {
    return svg(
      "g",
      { transform: `translate(${left} ${16 * position})` },
      svg("text", { x: -8, y: 12, "text-anchor": "end" }, row.name),
      drawInterval(row),
      svg("text", { x: 128, y: 12 }, formatSigned(row.effect) + intervalText(row)),
    );
  }

  return svg("svg", { viewBox: `0 0 ${left + 290} ${16 * rows.length + 8}` }, rows.map(drawRow));
}
