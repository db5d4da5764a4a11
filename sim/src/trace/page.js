// The controls and the side panel. All text from the trace enters the page as text nodes.

const byName = (id) => document.getElementById(id);
const FAMILIES = { send: "sends", receive: "receives", rma: "RMA", atomic: "atomics" };
const MARK_NAMES = { quirk: "quirk", fault: "fault", error: "error", misuse: "misuse", again: "FI_EAGAIN" };
const STEPS = {
  posted: () => "Posted.",
  sent: () => "Left for the target.",
  arrived: (op) => `Reached rank ${op.peer}.`,
  unexpected: () => "No receive matched, so it waited.",
  matched: () => "A receive matched, and its data was asked for.",
  delivered: (op) => (op.taker ? `Landed in rank ${op.peer}'s ${texts[op.taker.call]}.` : "Took effect at the target."),
  lost: () => "Got no further.",
  announced: (op, code) => `Rank ${op.peer} got an entry for it${code && `, with ${code}`}.`,
  heard: (op) => `Rank ${op.peer} read its entry.`,
  completed: () => "Completed.",
  ended: () => "Ended, with no entry.",
  failed: (op, code) => `Failed with ${code}.`,
  read: () => "The program read its entry.",
  note: (op, text) => `It ${text}.`,
};

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

function tinted(colour, text) {
  const span = element("span", text);
  span.style.color = `var(--${colour})`;
  return span;
}

const button = (text, onclick) => Object.assign(element("button", text), { onclick });

function table(rows) {
  const row = (cells) => element("tr", ...cells.map((cell) => element("td", cell)));
  return element("table", ...rows.filter(([, value]) => value).map(row));
}

let isDrawDue = false;
function redraw() {
  if (isDrawDue) return;
  isDrawDue = true;
  requestAnimationFrame(() => {
    isDrawDue = false;
    draw();
  });
}

function look(left, span) {
  const whole = view.axis.length;
  view.span = Math.max(1e3, Math.min(span, 1.5 * whole));
  view.left = Math.max(-0.5 * view.span, Math.min(left, 1.08 * whole - 0.5 * view.span));
  redraw();
}

function fit() {
  look(-0.015 * view.axis.length, (report.outcome === "ok" ? 1.03 : 1.1) * view.axis.length);
}

function zoom(factor, about = view.left + view.span / 2) {
  const span = Math.max(1e3, Math.min(view.span * factor, 1.5 * view.axis.length));
  look(about - ((about - view.left) * span) / view.span, span);
}

function storyOf(op) {
  const lines = op.steps.map(([time, kind, text]) => [time, STEPS[kind](op, texts[text])]);
  for (const mark of op.marks ?? []) {
    const line = [mark.time, tinted(mark.kind, `${SYMBOLS[mark.kind]} It ${markText(mark)}.`)];
    lines.splice(mark.kind === "again" ? 0 : lines.length, 0, line);
  }
  for (const message of (op.messages ?? []).slice(0, 20)) {
    const link = button("Show", () => reveal(message));
    const text = element("span", link, `Took rank ${message.rank}'s ${texts[message.call]}.`);
    lines.splice(1, 0, [timeOf(message, "delivered") ?? op.start, text]);
  }
  const rows = lines.sort((a, b) => a[0] - b[0]).map(([time, text]) => [timeText(time), text]);
  if (op.end === Infinity) rows.push(["the end", tinted("error", "Still unfinished.")]);
  else if (timeOf(op, "completed", "failed") !== undefined && timeOf(op, "read") === undefined) {
    rows.push(["the end", tinted(op.hasFailed ? "error" : "soft", "Its entry was never read.")]);
  }
  const facts = [
    ["at", texts[op.site]], ["size", counted(op.size, "byte")], ["tag", op.tag], ["data", op.data],
    ["flags", texts[op.flags].replaceAll("|", " ")],
    ["taken by", op.taker && element("span", button("Show", () => reveal(op.taker)), titleOf(op.taker))],
  ];
  return [element("h2", titleOf(op), element("small", `operation ${op.number}`)), table(facts), table(rows)];
}

function choose(item) {
  view.chosen = item;
  const op = item?.op ?? item;
  const parts = op?.steps ? storyOf(op) : item && [element("h2", timeText(item.time)), element("p", `${markTitle(item)}.`)];
  byName("story").replaceChildren(parts ? element("article", ...parts) : "");
  byName("story").scrollIntoView({ block: "nearest" });
  redraw();
}

function reveal(op) {
  if (op.from < view.left || op.from > view.left + 0.9 * view.span) look(op.from - view.span / 3, view.span);
  if (yOf(op) < RULER || yOf(op) > view.height) view.top += yOf(op) - view.height / 2;
  choose(op);
}

function step(direction) {
  const index = shown.operations.indexOf(view.chosen?.op ?? view.chosen);
  const next = shown.operations[index < 0 ? 0 : index + direction];
  if (next) reveal(next);
}

function applyFilter() {
  const whole = (word) => (/^(rank|tag):./.test(word) ? `${word} ` : word);
  const words = byName("filter").value.toLowerCase().split(/\s+/).filter(Boolean).map(whole);
  const families = [...byName("families").querySelectorAll(":checked")].map((box) => box.value);
  const isForTrouble = byName("trouble").checked;
  const matches = (item) => words.every((word) => wordsOf(item).includes(word));
  const isWanted = (op) => families.includes(op.family) && (!isForTrouble || isTroubled(op)) && matches(op);
  shown.operations = operations.filter((op) => (op.isShown = Boolean(isWanted(op))));
  shown.marks = marks.filter((mark) => mark.op?.isShown ?? matches(mark));
  const part = shown.operations.length < operations.length ? `${shown.operations.length.toLocaleString("en")} of ` : "";
  const omitted = [[trace.omitted_operations, "earlier operation"], [trace.omitted_marks, "earlier mark"]];
  const notes = omitted.filter(([count]) => count).map(([count, noun]) => `; ${counted(count, noun)} left out`);
  byName("count").textContent = `${part}${counted(operations.length, "operation")}, ${counted(times.length, "event")}${notes.join("")}`;
  redraw();
}

// The operation that a finding is most likely about.
function subjectOf(finding) {
  const troubled = operations.filter((op) => op.rank === finding.rank && isTroubled(op));
  const isNamed = (mark) => [finding.rule, finding.kind].includes(texts[mark.name]);
  return (
    troubled.find((op) => texts[op.site] === finding.site) ??
    marks.find((mark) => mark.op && isNamed(mark))?.op ??
    (finding.kind === "hang" ? troubled.find((op) => op.end === Infinity) : undefined)
  );
}

function findingCard(finding) {
  const subject = subjectOf(finding);
  const isWeb = finding.link?.startsWith("https://");
  const source = isWeb ? Object.assign(element("a", finding.link), { href: finding.link, rel: "noreferrer" }) : finding.link;
  const title = element("h2", subject && button("Show", () => reveal(subject)), finding.kind, element("small", `blame: ${finding.blame}`));
  const rule = finding.evidence ? `${finding.rule} (evidence: ${finding.evidence})` : finding.rule;
  const rows = [["at", finding.site], ["rule", rule], ["cause", finding.cause], ["advice", finding.advice], ["see", source]];
  return element("article", title, element("p", finding.message), table(rows));
}

function fillPage() {
  document.title = `${report.outcome} on ${report.target} · Muslin`;
  byName("outcome").textContent = byName("outcome").className = report.outcome;
  byName("target").textContent = report.target;
  byName("run").textContent = `seed ${seed}, ${counted(trace.ranks, "rank")}, simulated time`;
  for (const [family, name] of Object.entries(FAMILIES)) {
    const box = Object.assign(element("input"), { type: "checkbox", value: family, checked: true });
    box.style.accentColor = `var(--${family})`;
    if (operations.some((op) => op.family === family)) byName("families").append(element("label", box, ` ${name}`));
  }
  for (const [kind, name] of Object.entries(MARK_NAMES)) byName("legend").append(tinted(kind, `${SYMBOLS[kind]} ${name}`));
  const cards = report.findings.slice(0, 200).map(findingCard);
  byName("findings").append(...(cards.length ? cards : [element("article", "No findings.")]));
}

function followPointer() {
  let drag = null;
  const spot = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  // A context menu swallows the release of its button, which would leave the drag on.
  canvas.onpointerdown = (event) => (drag = event.button || event.ctrlKey ? null : { from: spot(event), left: view.left, top: view.top });
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = () => (byName("tip").hidden = true);
  addEventListener("pointerup", (event) => {
    if (drag && !drag.hasMoved) choose(targetAt(...spot(event)));
    drag = null;
  });
  addEventListener("pointermove", (event) => {
    const [x, y] = spot(event);
    const item = !drag && event.target === canvas && targetAt(x, y);
    const tip = Object.assign(byName("tip"), { hidden: !item });
    canvas.style.cursor = item ? "pointer" : "grab";
    if (item) {
      tip.textContent = item.steps ? titleOf(item) : markTitle(item);
      tip.style.left = `${Math.max(0, Math.min(x + 12, view.width - 340))}px`;
      tip.style.top = `${y + 16 + tip.offsetHeight > view.height ? y - 8 - tip.offsetHeight : y + 16}px`;
    }
    if (drag && (drag.hasMoved ||= Math.hypot(x - drag.from[0], y - drag.from[1]) > 4)) {
      view.top = drag.top + drag.from[1] - y;
      look(drag.left + positionAt(drag.from[0]) - positionAt(x), view.span);
    }
  });
  const onWheel = (event) => {
    event.preventDefault();
    const scale = event.deltaMode ? 20 : 1;
    if (spot(event)[0] < GUTTER) view.top += scale * event.deltaY;
    else zoom(1.002 ** (scale * event.deltaY), positionAt(spot(event)[0]));
    look(view.left + (scale * event.deltaX * view.span) / view.width, view.span);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function followControls() {
  const pan = (share) => look(view.left + share * view.span, view.span);
  const scroll = (lanes) => redraw((view.top += lanes * laneHeight()));
  const keys = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: fit, n: () => step(1), p: () => step(-1),
    arrowleft: () => pan(-0.2), arrowright: () => pan(0.2), arrowup: () => scroll(-1), arrowdown: () => scroll(1),
    escape: () => choose(null),
  };
  addEventListener("keydown", (event) => {
    if (event.target !== byName("filter") && !event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key.toLowerCase()]?.();
  });
  [byName("in").onclick, byName("out").onclick, byName("fit").onclick] = [keys["+"], keys["-"], fit];
  byName("filter").oninput = byName("families").onchange = byName("trouble").onchange = applyFilter;
  byName("fold").onchange = () => {
    view.axis = makeAxis(byName("fold").checked);
    fit();
  };
  // At once, or the frame that is about to show has the old picture stretched.
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
}

fillPage();
followPointer();
followControls();
applyFilter();
fit();
draw();
