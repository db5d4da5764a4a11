// The trace, made ready to draw. Times are in picoseconds.

const json = document.getElementById("trace").textContent;
const trace = JSON.parse(json);
// A number would round a large one.
const seed = json.match(/"seed":(\d+)/)[1];
const { texts, operations, marks, report } = trace;
const MOST_TRACKS = 12;

const idOf = (rank, number) => `${rank}.${number}`;
const byId = new Map(operations.map((op) => [idOf(op.rank, op.number), op]));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function timeOf(op, ...kinds) {
  return op.steps.findLast((step) => kinds.includes(step[1]))?.[0];
}

// `precision` is the smallest difference that must show.
function timeText(time, precision = 1e3) {
  const units = [[1e12, "s"], [1e9, "ms"], [1e6, "µs"], [1e3, "ns"]];
  const [size, unit] = units.find(([size]) => time >= size) ?? units[3];
  const digits = Math.max(0, Math.ceil(Math.log10(size / precision) - 1e-9));
  return `${Number((time / size).toFixed(Math.min(digits, 12)))} ${unit}`;
}

function prepareOperations() {
  for (const op of operations) {
    op.start = op.steps[0][0];
    const ending = timeOf(op, "completed", "ended", "failed");
    op.end = Math.max(op.start, ending ?? (op.over ? op.steps.at(-1)[0] : Infinity));
    op.hasFailed = timeOf(op, "failed") !== undefined;
    op.arrival = timeOf(op, "arrived") ?? timeOf(op, "delivered");
    op.loss = timeOf(op, "lost");
    op.taker = op.receive && byId.get(idOf(op.peer, op.receive));
    if (op.taker) (op.taker.messages ??= []).push(op);
  }
  for (const mark of marks) {
    // A call that was refused leaves its number to the next.
    const op = byId.get(idOf(mark.rank, mark.number));
    if (op?.call === mark.call) ((mark.op = op).marks ??= []).push(mark);
  }
}

// Puts an operation on the first track that is free, and else on each in turn.
function place(tracks, op) {
  op.track = tracks.ends.findIndex((end) => end <= op.start);
  if (op.track < 0) {
    op.track = tracks.ends.length < MOST_TRACKS ? tracks.ends.length : tracks.crowded++ % MOST_TRACKS;
  }
  tracks.ends[op.track] = op.end;
}

// One lane for each rank that took part, with its transmit tracks above its receive tracks.
function makeLanes() {
  const ranks = new Set(trace.ranks <= 64 ? Array(trace.ranks).keys() : []);
  for (const { rank, peer } of [...operations, ...marks, ...report.findings]) {
    ranks.add(rank ?? 0).add(peer ?? rank ?? 0);
  }
  const tracks = () => ({ ends: [], crowded: 0 });
  const lane = (rank, index) => [rank, { rank, index, transmit: tracks(), receive: tracks() }];
  const lanes = new Map([...ranks].sort((a, b) => a - b).map(lane));
  for (const op of operations) {
    op.lane = lanes.get(op.rank);
    place(op.family === "receive" ? op.lane.receive : op.lane.transmit, op);
  }
  return lanes;
}

const times = Float64Array.from([
  ...operations.flatMap((op) => op.steps.map((step) => step[0])),
  ...marks.map((mark) => mark.time),
]).sort();

// The stretches of time in which something happens. Each has its place `at` on the axis, where a
// long silence between two takes up little room.
function makeStretches(isFolded) {
  const [first, last] = [times[0] ?? 0, times.at(-1) ?? 0];
  const gaps = times.slice(1).map((time, index) => time - times[index]).filter(Boolean).sort();
  const longest = isFolded ? Math.max(5e7, 200 * (gaps[gaps.length >> 1] ?? 0)) : Infinity;
  const stretches = [{ from: first, to: first }];
  for (const time of times) {
    if (time - stretches.at(-1).to > longest) stretches.push({ from: time });
    stretches.at(-1).to = time;
  }
  const busy = stretches.reduce((sum, it) => sum + it.to - it.from, 0);
  const fold = Math.min(longest, Math.max(1e5, busy / Math.max(30, 4 * stretches.length)));
  if (last === first) stretches[0].to += 1e6;
  let at = 0;
  for (const stretch of stretches) {
    stretch.at = at;
    at += stretch.to - stretch.from + fold;
  }
  return { stretches, fold, length: at - fold };
}

function positionOn({ stretches, length }, time) {
  if (time === Infinity) return length * 1.08;
  let [low, high] = [0, stretches.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (stretches[middle].from <= time) low = middle;
    else high = middle - 1;
  }
  return stretches[low].at + time - stretches[low].from;
}

function makeAxis(isFolded) {
  const axis = makeStretches(isFolded);
  for (const op of operations) {
    op.from = positionOn(axis, op.start);
    op.to = positionOn(axis, op.end);
    op.tip = positionOn(axis, op.arrival ?? op.loss ?? op.start);
  }
  for (const mark of marks) mark.at = positionOn(axis, mark.time);
  return axis;
}

function titleOf(op) {
  const preposition = op.family === "receive" || texts[op.call].includes("read") ? "from" : "to";
  const peer = op.peer === undefined ? "" : ` ${preposition} rank ${op.peer}`;
  return `Rank ${op.rank}'s ${texts[op.call]}${peer}`;
}

function markText(mark) {
  return texts[mark.text] + (mark.name ? ` (${texts[mark.name]})` : "");
}

const markTitle = (mark) => `Rank ${mark.rank}'s ${texts[mark.call]} ${markText(mark)}`;

// What the filter searches. `rank:` and `tag:` end in a space, so that they match whole.
function wordsOf(item) {
  if (!item.steps) return (item.words ??= `rank:${item.rank} ${item.kind} ${markTitle(item)}`.toLowerCase());
  return (item.words ??= [
    `rank:${item.rank} rank:${item.peer ?? item.rank} tag:${item.tag?.split(",")[0] ?? ""}`,
    ...[item.call, item.site, item.flags, ...item.steps.map((step) => step[2])].map((it) => texts[it]),
    ...(item.marks ?? []).map(wordsOf),
    item.end === Infinity ? "unfinished" : "",
  ].join(" ").toLowerCase());
}

function isTroubled(op) {
  const isStuck = op.end === Infinity && report.outcome !== "ok";
  return isStuck || op.hasFailed || op.loss !== undefined || op.marks?.some((it) => it.kind !== "again");
}

prepareOperations();
const lanes = makeLanes();
