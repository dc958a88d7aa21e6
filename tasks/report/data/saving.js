// Saves a chart as an SVG file for a slide, and its data as a CSV file for a spreadsheet.

/** A saved chart is always dark on white. The classes are those of charts.js. */
const SAVED_STYLE = `
  text { fill: #1b2430; font: 12px system-ui, sans-serif; }
  .title { font-weight: 600; }
  .grid { stroke: #d8dde4; }
  .zero { stroke: #566170; }
  .line { fill: none; stroke: #155e9c; stroke-width: 2; }
  .band { fill: #d5e6f5; }
  .dot { fill: #155e9c; }`;
const SAVED_TITLE_HEIGHT = 28;
const LETTER_WIDTH = 7;

/** Makes the links that save `rows`, the first of which is the header, and what `draw` returns. */
function savingLinks(title, rows, draw = null) {
  const saveChart = () => save(title, "svg", "image/svg+xml", asSvgFile(title, draw()));
  const saveData = () => save(title, "csv", "text/csv", asCsvFile(rows));
  return html(
    "p",
    { class: "actions small" },
    draw && link("Save as SVG", saveChart),
    link("Save as CSV", saveData),
  );
}

function save(title, extension, type, content) {
  const words = title.toLowerCase().match(/[\p{L}\p{N}]+/gu);
  const name = words.join("-").slice(0, 80);
  const href = URL.createObjectURL(new Blob([content], { type }));
  html("a", { href, download: `${name}.${extension}` }).click();
}

/** Returns a chart under its title, as the text of a file that needs nothing else. */
function asSvgFile(title, chart) {
  const box = chart.viewBox.baseVal;
  const width = Math.max(box.width, (LETTER_WIDTH + 1) * title.length);
  const height = box.height + SAVED_TITLE_HEIGHT;
  const file = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, width: 2 * width, height: 2 * height },
    svg("style", {}, SAVED_STYLE),
    svg("rect", { width, height, fill: "#fff" }),
    svg("text", { class: "title", x: 8, y: 18 }, title),
    fill(chart, { y: SAVED_TITLE_HEIGHT, width: box.width, height: box.height }, []),
  );
  return new XMLSerializer().serializeToString(file);
}

/** Returns the text of a CSV file. Its first character tells Excel that it is UTF-8. */
function asCsvFile(rows) {
  return `\ufeff${rows.map((row) => row.map(asCsvCell).join(",")).join("\r\n")}\r\n`;
}

/** Quotes a text. One that a spreadsheet would run as a formula gets an apostrophe before it. */
function asCsvCell(cell) {
  if (typeof cell !== "string") {
    return cell ?? "";
  }
  const text = /^\s*[=+\-@]/.test(cell) ? `'${cell}` : cell;
  return `"${text.replaceAll('"', '""')}"`;
}
