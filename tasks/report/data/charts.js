const CHART = { width: 440, height: 190, left: 46, right: 18, top: 14, bottom: 24 };

function ticks(low, high) {
  const rough = (high - low || Math.abs(high) || 1) / 3;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => size >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, n) => Number(((first + n) * step).toPrecision(6)));
}

// A point is { x, label, y, low, high, marked }. One without a y breaks the line.
function lineChart(points, { title, suffix = "", fromZero = false }) {
  const { width, height, left, right, top, bottom } = CHART;
  const known = points.filter((point) => point.y !== null);
  const values = known.map((point) => point.y);
  // A thin period's wide interval must not flatten the line, so its band runs off the top.
  const levels = ticks(fromZero ? 0 : Math.min(...values), Math.max(...values) * (fromZero ? 1.1 : 1));
  const [first, last] = [points[0].x, points.at(-1).x];
  const x = (at) => left + (width - left - right) * (last > first ? (at - first) / (last - first) : 0.5);
  const y = (at) => top + (height - top - bottom) * ((levels.at(-1) - at) / (levels.at(-1) - levels[0]));
  const path = (some, key) => some.map((point) => `${x(point.x)},${y(point[key] ?? point.y)}`).join(" ");
  const runs = [[]];
  for (const point of points) point.y === null ? runs.push([]) : runs.at(-1).push(point);
  const every = Math.ceil(points.length / 6);
  return svg(
    "svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    levels.map((level) => [
      svg("line", { class: "grid", x1: left, x2: width - right, y1: y(level), y2: y(level) }),
      svg("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, whole(level) + suffix),
    ]),
    points.filter((_, n) => n % every === 0).map((point) => {
      const anchor = x(point.x) > width - 35 ? "end" : "middle";
      return svg("text", { x: x(point.x), y: height - 6, "text-anchor": anchor }, point.label);
    }),
    runs.map((run) => [
      svg("polygon", { class: "band", points: `${path(run, "high")} ${path([...run].reverse(), "low")}` }),
      svg("polyline", { class: "line", points: path(run, "y") }),
    ]),
    known.map((point) => {
      const tip = svg("title", {}, `${point.label}: ${whole(point.y)}${suffix}`);
      return point.marked
        ? svg("path", { class: "mark", d: `M${x(point.x)},${y(point.y) - 6}l6,10h-12z` }, tip)
        : svg("circle", { class: "dot", cx: x(point.x), cy: y(point.y), r: 2.5 }, tip);
    }),
  );
}

// A row is { head, effect, low, high }.
function forest(rows) {
  const least = Math.min(0, ...rows.map((row) => row.low));
  const most = Math.max(0, ...rows.map((row) => row.high));
  const x = (at) => 4 + (112 * (at - least)) / (most - least || 1);
  const drawn = (row) => svg(
    "svg", { viewBox: "0 0 120 16", "aria-hidden": "true" },
    svg("line", { class: "zero", x1: x(0), x2: x(0), y1: 0, y2: 16 }),
    svg("line", { class: "line", x1: x(row.low), x2: x(row.high), y1: 8, y2: 8 }),
    svg("circle", { class: "dot", cx: x(row.effect), cy: 8, r: 3 }),
  );
  return html("table", { class: "forest" }, rows.map((row) => html(
    "tr", {},
    html("th", { scope: "row" }, row.head),
    html("td", {}, drawn(row)),
    html("td", {}, signed(row.effect), html("span", { class: "quiet small" }, ` (${signed(row.low)} to ${signed(row.high)})`)),
  )));
}
