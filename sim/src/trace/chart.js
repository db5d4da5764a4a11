// Draws the lanes. Of what falls on one pixel it draws only the first, so a frame's cost is bounded.

const canvas = document.getElementById("chart");
const pen = canvas.getContext("2d");
const [GUTTER, RULER, SHORTEST_LANE, MARK_ROW] = [76, 26, 44, 16];
const MOST_ARROWS = 2500;
const SYMBOLS = { quirk: "◆", fault: "▼", error: "✕", misuse: "▲", again: "○" };

const view = { axis: makeAxis(true), left: 0, span: 1, top: 0, width: 0, height: 0, chosen: null };
const shown = { operations, marks };
// What the last frame drew, as line segments, for the pointer to find.
let targets = [];
let colours = {};

const xOf = (position) => GUTTER + ((position - view.left) / view.span) * (view.width - GUTTER);
const positionAt = (x) => view.left + ((x - GUTTER) / (view.width - GUTTER)) * view.span;
const clampX = (x) => Math.max(GUTTER - 9, Math.min(x, view.width + 9));
const laneHeight = () => Math.max(SHORTEST_LANE, (view.height - RULER) / Math.max(1, lanes.size));
const laneTop = (lane) => RULER + lane.index * laneHeight() - view.top;
const trackCount = (lane) => Math.max(1, lane.transmit.ends.length + lane.receive.ends.length);
const pitchOf = (lane) => Math.min(20, (laneHeight() - MARK_ROW - 8) / trackCount(lane));
const tracksTop = (lane) => laneTop(lane) + (laneHeight() + MARK_ROW - pitchOf(lane) * trackCount(lane)) / 2;

function yOf(op) {
  const track = op.track + (op.family === "receive" ? op.lane.transmit.ends.length : 0);
  return tracksTop(op.lane) + (track + 0.5) * pitchOf(op.lane);
}

function fill(colour, alpha, x, y, width, height) {
  [pen.fillStyle, pen.globalAlpha] = [colours[colour], alpha];
  pen.fillRect(x, y, width, height);
  pen.globalAlpha = 1;
}

function write(text, colour, x, y, align = "left", style = "11px") {
  [pen.fillStyle, pen.textAlign, pen.font] = [colours[colour], align, `${style} system-ui, sans-serif`];
  pen.fillText(text, x, y);
}

// Text with a rim, to stand clear of the arrows under it.
function writeOver(text, colour, x, y, align = "left") {
  [pen.strokeStyle, pen.lineWidth, pen.lineJoin] = [colours.paper, 6, "round"];
  [pen.textAlign, pen.font] = [align, "bold 12px system-ui, sans-serif"];
  pen.strokeText(text, x, y);
  write(text, colour, x, y, align, "bold 12px");
}

function lanesInView() {
  return [...lanes.values()].filter((lane) => laneTop(lane) < view.height && laneTop(lane) > RULER - laneHeight());
}

function drawRuler() {
  const rough = (view.span / (view.width - GUTTER)) * 120;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  let [freeFrom, lastFold] = [GUTTER, -Infinity];
  fill("paper", 1, 0, 0, view.width, RULER);
  for (const [index, { from, to, at }] of view.axis.stretches.entries()) {
    const [foldX, startX] = [xOf(at - view.axis.fold), xOf(at)];
    if (foldX > view.width) break;
    if (index > 0 && startX > GUTTER && startX - lastFold > 3) {
      lastFold = startX;
      fill("soft", 0.13, clampX(foldX), RULER, clampX(startX) - clampX(foldX), view.height);
      const silence = from - view.axis.stretches[index - 1].to;
      if (startX - foldX > 12) writeUpright(`${timeText(silence, silence / 100)} idle`, "soft", (foldX + startX) / 2);
    }
    const first = Math.ceil(Math.max(from, from + view.left - at) / step) * step;
    const ticks = first > to ? [from] : Array.from({ length: view.width / 100 }, (_, n) => first + n * step);
    for (const time of ticks.filter((time) => time <= to)) {
      const x = Math.round(xOf(at + time - from));
      if (x < freeFrom || x > view.width) continue;
      const label = timeText(time, step);
      fill("soft", 0.16, x, RULER - 8, 1, view.height);
      if (x + 7 * label.length < Math.min(view.width, xOf(view.axis.length * 1.01))) write(label, "soft", x + 4, RULER / 2 + 1);
      freeFrom = x + pen.measureText(label).width + 16;
    }
  }
  fill("line", 1, 0, RULER - 1, view.width, 1);
}

function writeUpright(text, colour, x) {
  pen.save();
  pen.translate(x, view.height - 8);
  pen.rotate(-Math.PI / 2);
  write(text, colour, 0, 0);
  pen.restore();
}

function drawEnding() {
  if (report.outcome === "ok") return;
  const x = clampX(xOf(view.axis.length * 1.01));
  fill("error", 0.09, x, RULER, view.width - x, view.height);
  fill("error", 1, x, 0, 1.5, view.height);
  fill("paper", 1, x + 2, 0, view.width - x, RULER - 1);
  write(report.outcome, "error", x + 8, RULER / 2 + 1, "left", "bold 12px");
}

// Beside the hang, what each rank waits for.
function drawWaits() {
  const x = xOf(view.axis.length * 1.01);
  for (const lane of x < view.width ? lanesInView() : []) {
    const finding = report.findings.find((it) => it.rank === lane.rank && it.kind === "hang");
    const y = Math.min(tracksTop(lane) + pitchOf(lane) * trackCount(lane) + 14, laneTop(lane) + laneHeight() - 9);
    if (finding) writeOver(`${finding.message.split(/\.(?: |$)/)[0]} →`, "error", x - 6, y, "right");
  }
}

function drawBar(op, left, right, y) {
  const height = Math.max(1.5, pitchOf(op.lane) * 0.8);
  const colour = op.hasFailed ? "error" : op.family;
  const width = Math.max(2, right - left - 1);
  fill(colour, op.end === Infinity ? 0.14 : 0.32, left, y - height / 2, width, height);
  fill(colour, 1, left, y - height / 2, 2, height);
  const call = texts[op.call];
  if (height >= 11 && right - Math.max(left, GUTTER) > call.length * 6.2 + 10) {
    write(call, "ink", Math.max(left, GUTTER) + 6, y + 0.5);
  }
}

function drawBars() {
  const reach = new Map();
  for (const op of shown.operations) {
    if (op.to < view.left || op.from > view.left + view.span) continue;
    const [left, right, y] = [clampX(xOf(op.from)), clampX(xOf(op.to)), yOf(op)];
    const [lastLeft, lastRight] = reach.get(y) ?? [-Infinity, -Infinity];
    if (y < RULER || y > view.height || (left < lastLeft + 3 && right < lastRight + 3)) continue;
    reach.set(y, [left, right]);
    drawBar(op, Math.max(left, Math.min(lastRight, right - 2)), right, y);
    targets.push([left, y, right, y, op]);
  }
}

// From the post to where the message arrived. That of a lost one stops short.
function arrowOf(op) {
  if (op.family === "receive" || (op.arrival ?? op.loss) === undefined) return null;
  const [y, peer] = [yOf(op), lanes.get(op.peer)];
  const goal = op.taker ? yOf(op.taker) : tracksTop(peer) + (pitchOf(peer) * trackCount(peer)) / 2;
  const end = op.arrival === undefined ? y + (goal - y) * 0.4 : goal;
  return [xOf(op.from), y, xOf(op.tip), end];
}

function drawArrow(op, [x0, y0, x1, y1], alpha, width) {
  const isLost = op.loss !== undefined;
  pen.strokeStyle = pen.fillStyle = colours[isLost ? "error" : op.family];
  [pen.globalAlpha, pen.lineWidth] = [alpha, width];
  pen.setLineDash(isLost ? [4, 3] : []);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  pen.stroke();
  pen.setLineDash([]);
  pen.beginPath();
  const heading = Math.atan2(y1 - y0, x1 - x0);
  const barb = (turn, length) => [x1 - length * Math.cos(heading + turn), y1 - length * Math.sin(heading + turn)];
  if (isLost) {
    for (const turn of [0.8, -0.8]) {
      pen.moveTo(...barb(turn, 4));
      pen.lineTo(...barb(turn, -4));
    }
    pen.stroke();
  } else {
    for (const corner of [[x1, y1], barb(0.4, 6 + width), barb(-0.4, 6 + width)]) pen.lineTo(...corner);
    pen.fill();
  }
  pen.globalAlpha = 1;
}

function drawArrows() {
  const inView = shown.operations.filter((op) => op.tip >= view.left && op.from <= view.left + view.span);
  const grain = inView.length > 150 ? 9 : 1;
  const [seen, arrows] = [new Set(), []];
  for (const op of inView) {
    const column = Math.round(xOf(op.from) / grain) * 2 + (op.loss === undefined);
    const key = (column * lanes.size + op.lane.index) * lanes.size + (lanes.get(op.peer)?.index ?? 0);
    const line = !seen.has(key) && arrowOf(op);
    if (!line || Math.max(line[1], line[3]) < RULER || Math.min(line[1], line[3]) > view.height) continue;
    seen.add(key);
    arrows.push([...line, op]);
  }
  const stride = Math.ceil(arrows.length / MOST_ARROWS);
  const alpha = Math.max(0.22, Math.min(0.9, 9 / Math.sqrt(arrows.length)));
  for (const [index, arrow] of arrows.entries()) {
    if (index % stride && arrow[4].loss === undefined) continue;
    drawArrow(arrow[4], arrow, alpha, 1);
    targets.push(arrow);
  }
}

// The rarest kinds go on top, and a name is written where a run of its marks begins.
function drawMarks() {
  const labelEnds = new Map();
  for (const kind of ["again", "error", "quirk", "fault", "misuse"]) {
    const last = new Map();
    for (const mark of shown.marks) {
      const x = xOf(mark.at);
      if (mark.kind !== kind || x < GUTTER || x > view.width) continue;
      const y = tracksTop(lanes.get(mark.rank)) - MARK_ROW / 2;
      const before = last.get(mark.rank);
      if (y < RULER || y > view.height || Math.abs(x - before?.x) < 9) continue;
      last.set(mark.rank, { x, name: mark.name });
      write(SYMBOLS[kind], kind, x, y, "center", "12px");
      targets.push([x, y, x, y, mark]);
      const isNew = before?.name !== mark.name || x - before.x > 300;
      const hasRoom = y - laneTop(lanes.get(mark.rank)) > 22;
      if (kind !== "again" && mark.name && isNew && hasRoom) {
        pen.font = "bold 12px system-ui, sans-serif";
        const width = pen.measureText(texts[mark.name]).width;
        const left = Math.min(x - 5, view.width - width - 4);
        if (labelEnds.get(mark.rank) > left + 5) continue;
        writeOver(texts[mark.name], kind, left, y - 16);
        labelEnds.set(mark.rank, left + width + 13);
      }
    }
  }
}

function drawChosen() {
  const op = view.chosen?.op ?? view.chosen;
  if (!op?.steps) return;
  for (const it of [op, op.taker, ...(op.messages ?? []).slice(0, 64)].filter(Boolean)) {
    const [left, right, height] = [clampX(xOf(it.from)), clampX(xOf(it.to)), Math.max(4, pitchOf(it.lane) * 0.8)];
    [pen.strokeStyle, pen.lineWidth] = [colours.ink, it === op ? 2 : 1];
    pen.strokeRect(left, yOf(it) - height / 2, Math.max(2, right - left), height);
    const line = arrowOf(it);
    if (line) drawArrow(it, line, 1, 2.5);
  }
}

function draw() {
  const style = getComputedStyle(canvas);
  const names = "paper band line ink soft send receive rma atomic again quirk fault error misuse";
  colours = Object.fromEntries(names.split(" ").map((name) => [name, style.getPropertyValue(`--${name}`)]));
  [view.width, view.height] = [Math.max(canvas.clientWidth, 2 * GUTTER), canvas.clientHeight];
  view.top = Math.max(0, Math.min(view.top, RULER + lanes.size * laneHeight() - view.height));
  [canvas.width, canvas.height] = [view.width * devicePixelRatio, view.height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  targets = [];
  const visible = lanesInView();
  for (const lane of visible) fill(lane.index % 2 ? "band" : "paper", 1, 0, laneTop(lane), view.width, laneHeight());
  drawRuler();
  drawEnding();
  pen.beginPath();
  pen.rect(0, RULER, view.width, view.height);
  pen.clip();
  drawBars();
  drawArrows();
  drawChosen();
  drawMarks();
  drawWaits();
  for (const lane of visible) {
    fill(lane.index % 2 ? "band" : "paper", 1, 0, laneTop(lane), GUTTER, laneHeight());
    fill("line", 1, 0, laneTop(lane) + laneHeight(), view.width, 1);
    write(`rank ${lane.rank}`, "ink", 14, laneTop(lane) + (laneHeight() + MARK_ROW) / 2, "left", "bold 12px");
  }
}

function targetAt(x, y) {
  let [nearest, found] = [9, null];
  for (const [x0, y0, x1, y1, item] of x < GUTTER || y < RULER ? [] : targets) {
    const [dx, dy] = [x1 - x0, y1 - y0];
    const along = Math.max(0, Math.min(1, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1)));
    const distance = Math.hypot(x - x0 - along * dx, y - y0 - along * dy);
    if (distance <= nearest) [nearest, found] = [distance, item];
  }
  return found;
}
