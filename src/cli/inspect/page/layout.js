"use strict";

// Places boxes in rows, top to bottom in the order that they run, in time linear in the size of the graph.
// A box has `reads`, the earlier boxes that feed it, and `lines` of text. It gains x, y, width and height.

const BOX_WIDTH = 210;
const COLUMN_GAP = 16;
const ROW_GAP = 26;
const MOST_IN_A_ROW = 4;
const LANE_GAP = 7;
const MOST_LANES = 20;
const MARGIN = 16;

function placeInRows(boxes) {
  const rows = [[]];
  for (const box of boxes) {
    const last = rows.length - 1;
    if (rows[last].length === MOST_IN_A_ROW || box.reads.some((source) => source.row === last)) rows.push([]);
    box.row = rows.length - 1;
    rows[box.row].push(box);
  }
  return rows;
}

// An edge that skips a row runs down a lane to the left of the boxes. All the edges from one box share a lane.
function assignLanes(boxes) {
  for (const box of boxes) {
    for (const source of box.reads) source.lastReaderRow = box.row;
  }
  const busyUntil = [];
  for (const box of boxes) {
    if (!(box.lastReaderRow > box.row + 1)) continue;
    box.lane = busyUntil.findIndex((row) => row <= box.row);
    if (box.lane < 0) {
      box.lane = busyUntil.length < MOST_LANES ? busyUntil.length : busyUntil.indexOf(Math.min(...busyUntil));
    }
    busyUntil[box.lane] = Math.max(busyUntil[box.lane] ?? 0, box.lastReaderRow);
  }
  return busyUntil.length;
}

// Returns the size of the whole, and the SVG path of the edge between two boxes.
function layOut(boxes) {
  const rows = placeInRows(boxes);
  const left = MARGIN + (assignLanes(boxes) + 1) * LANE_GAP;
  const pitch = BOX_WIDTH + COLUMN_GAP;
  const columns = rows.reduce((most, row) => Math.max(most, row.length), 1);
  let y = MARGIN;
  for (const row of rows) {
    row.forEach((box, column) => {
      Object.assign(box, { x: left + column * pitch, y, width: BOX_WIDTH, height: 26 + 16 * box.lines.length });
    });
    row.bottom = y + Math.max(0, ...row.map((box) => box.height));
    y = row.bottom + ROW_GAP;
  }

  function pathBetween(source, reader) {
    const from = source.x + BOX_WIDTH / 2;
    const to = reader.x + BOX_WIDTH / 2;
    const top = rows[source.row].bottom;
    const start = `M${from} ${source.y + source.height}V${top}`;
    const middle = top + ROW_GAP / 2;
    if (reader.row === source.row + 1) return `${start}C${from} ${middle} ${to} ${middle} ${to} ${reader.y}`;
    const lane = left - (source.lane + 1) * LANE_GAP - 4;
    return `${start}q0 8 -8 8H${lane + 6}q-6 0 -6 6V${reader.y - 14}q0 6 6 6H${to - 8}q8 0 8 8`;
  }

  return { width: left + columns * pitch, height: y, pathBetween };
}
