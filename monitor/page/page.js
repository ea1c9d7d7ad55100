const POLL_MS = 1000;
const TIMEOUT_MS = 10000;
const TOKEN_KEY = "tensorkeep-token";
const NONE = "–";
const TONES = { Running: "good", Succeeded: "good", Starting: "warn", Restarting: "warn", Suspended: "warn", Failed: "bad" };

const byId = (id) => document.getElementById(id);
const sum = (items, field) => items.reduce((total, item) => total + (item[field] ?? 0), 0);
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const faint = (text) => element("span", "faint", text);
const stateOf = (state, text = state) => element("span", `state ${TONES[state] ?? "faint"}`, text);
const hasEnded = (status) => status.completion_time !== null;

function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.floor(Math.log2(Math.max(count, 1)) / 10);
  return `${(count / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

function brief(milliseconds) {
  const seconds = Math.max(Math.round(milliseconds / 1000), 0);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days > 0) return `${days}d ${hours % 24}h`;
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

function meter(share, tone = "") {
  const filled = element("div");
  filled.style.width = `${100 * Math.min(share, 1)}%`;
  return element("div", `meter ${tone}`, filled);
}

// Leaves alone what has not changed, so that a selection survives the next poll.
function fill(container, ...children) {
  const old = container.children;
  if (old.length !== children.length) return container.replaceChildren(...children);
  children.forEach((child, i) => child.isEqualNode(old[i]) || old[i].replaceWith(child));
}

// A column is [heading, class, a function from an item to its cell].
function showTable(id, items, columns) {
  if (items.length === 0) return fill(byId(id), element("p", "faint", "None yet"));
  const row = (tag, content) =>
    element("tr", "", ...columns.map((column) => element(tag, column[1], content(column))));
  const head = element("thead", "", row("th", ([heading]) => heading));
  const body = element("tbody", "", ...items.map((item) => row("td", ([, , cell]) => cell(item))));
  fill(byId(id), element("table", "", head, body));
}

// The master counts no records where clients push as they like.
function throughputOf(data) {
  const hasRecords = data.progress.to_train > 0 || data.records_per_second.some(([, y]) => y > 0);
  return hasRecords
    ? { unit: "records", points: data.records_per_second }
    : { unit: "versions", points: data.versions_per_second };
}

function progressFigure({ progress, status, records_per_second: rates }) {
  const scoring = progress.trained >= progress.to_train && progress.to_score > 0 && !hasEnded(status);
  const [done, total] = scoring
    ? [progress.scored, progress.to_score]
    : [progress.trained, progress.to_train];
  if (total === 0) return null;
  const recent = rates.slice(-5);
  const rate = sum(recent, 1) / recent.length;
  const goesOn = !scoring && done < total && rate > 0 && !hasEnded(status);
  const note = goesOn ? `${brief((1000 * (total - done)) / rate)} left` : `${short(done)} records`;
  const percent = `${Math.floor((100 * done) / total)}%`;
  return [scoring ? "Scored" : "Trained", percent, note, meter(done / total)];
}

function standbyFigure({ nodes, promotions }) {
  const standbys = nodes.filter((node) => node.role === "standby");
  const inStep = standbys.filter((node) => node.state === "Running").length;
  return ["Standbys in step", `${inStep} of ${standbys.length}`, counted(promotions, "promotion")];
}

function moveFigure({ from, to, rows_moved: moved, rows }) {
  const share = rows > 0 ? moved / rows : 0;
  return ["Moved", `${Math.floor(100 * share)}%`, `from ${from} to ${counted(to, "shard")}`, meter(share)];
}

function followingFigures(feed) {
  const bad = feed.bad_files > 0 ? `, ${grouped(feed.bad_files)} bad` : "";
  const note = `last ${short(feed.scored_records)} records, before training`;
  const metrics = [["AUC", feed.auc], ["Log loss", feed.logloss], ["RMSE", feed.rmse], ["Calibration", feed.calibration]];
  return [
    ["Files saved", grouped(feed.files_saved), `${grouped(feed.files_waiting)} waiting${bad}`],
    ...metrics.map(([name, value]) => value !== undefined && [name, precise(value), note]),
  ];
}

function showFigures(data) {
  const { status, checkpoints, now } = data;
  const { unit, points } = throughputOf(data);
  const rate = hasEnded(status) ? undefined : points.at(-1)?.[1];
  const shards = status.nodes.filter((node) => node.role === "ps");
  const measured = shards.length > 0 && shards.every((shard) => "rows" in shard);
  const saved = checkpoints.find((checkpoint) => checkpoint.created !== null);
  const active = sum(Object.values(status.replicas), "active");
  const figures = [
    ["Version", grouped(status.version), saved ? `saved ${brief(now - saved.created)} ago` : "not saved"],
    progressFigure(data),
    ["Throughput", rate === undefined ? NONE : short(rate), `${unit} a second`],
    ["Rows", measured ? short(sum(shards, "rows")) : NONE, `on ${counted(shards.length, "shard")}`],
    ["Memory", measured ? bytes(sum(shards, "memory_bytes")) : NONE,
      measured && sum(shards, "memory_budget") > 0 ? `of ${bytes(sum(shards, "memory_budget"))}` : "in the shards"],
    ["Restarts", grouped(sum(status.nodes, "restarts")),
      `${counted(active, "node")} active`],
    status.replicas.standby && standbyFigure(status),
    status.move && moveFigure(status.move),
    ...(status.following ? followingFigures(status.following) : []),
  ];
  fill(byId("figures"), ...figures.filter(Boolean).map(([name, value, note, bar = ""]) =>
    element("div", "", element("dt", "", name), element("dd", "value", value),
      element("dd", "note", bar, note))));
}

const lossChart = new Chart(byId("loss"));
const throughputChart = new Chart(byId("throughput"));
const metricCharts = [];

function showCharts(data) {
  const { progress, status } = data;
  // A long job records its loss seldom, so the curve goes on to the present one.
  const isNewer = progress.loss !== null && status.version > (data.loss.at(-1)?.[0] ?? -1);
  const loss = isNewer ? [...data.loss, [status.version, progress.loss]] : data.loss;
  lossChart.show({ title: "Training loss", points: loss, axis: byVersion, format: precise });

  const { unit, points } = throughputOf(data);
  const format = (rate) => `${short(rate)} ${unit}/s`;
  throughputChart.show({ title: "Throughput", points, axis: byTime, format, fromZero: true });

  const cards = byId("metrics");
  while (metricCharts.length < data.metrics.length) {
    metricCharts.push(new Chart(cards.appendChild(element("section", "card"))));
  }
  for (const _ of metricCharts.splice(data.metrics.length)) cards.lastChild.remove();
  data.metrics.forEach(({ name, points }, i) =>
    metricCharts[i].show({ title: `Evaluation: ${name}`, points, axis: byVersion, format: precise }));
  byId("more-metrics").hidden = !data.has_more_metrics;
}

function showShards(shards) {
  const largest = Math.max(1, ...shards.map((shard) => shard.memory_bytes ?? 0));
  const budgeted = shards.some((shard) => shard.memory_budget);
  const bar = ({ memory_bytes: used = 0, memory_budget: budget }) =>
    meter(used / (budget ?? largest), used >= 0.8 * budget ? "warn" : "");
  const known = (value, format) => (value === undefined ? NONE : format(value));
  showTable("shards", shards, [
    ["Shard", "", (shard) => shard.name],
    ["Rows", "number", (shard) => known(shard.rows, grouped)],
    ["Memory", "number", (shard) => known(shard.memory_bytes, bytes)],
    [budgeted ? "Of its budget" : "Against the largest", "wide", bar],
    ...(budgeted ? [["Budget", "number", (shard) => known(shard.memory_budget, bytes)]] : []),
    ...(shards.some((shard) => shard.spill) ? [
      ["In memory", "number", ({ rows, spill }) => known(spill && rows - spill.rows_on_disk, grouped)],
      ["On disk", "number", ({ spill }) => known(spill?.rows_on_disk, grouped)],
      ["Hit rate", "number", ({ spill }) => known(spill?.hit_rate, (rate) => `${(100 * rate).toFixed(1)}%`)],
      ["Disk read", "number", ({ spill }) => known(spill?.read_seconds, (time) => `${(1000 * time).toFixed(2)} ms`)],
    ] : []),
  ]);
}

function showTables({ status, checkpoints, has_more_checkpoints: hasMore }) {
  const time = (text) => faint(clock(Date.parse(text)));
  showShards(status.nodes.filter((node) => node.role === "ps"));
  showTable("nodes", status.nodes, [
    ["Node", "", (node) => node.name],
    ["State", "", (node) => stateOf(node.state)],
    [status.nodes.some((node) => node.pod) ? "Pod" : "Process", "wide", (node) =>
      element("span", "faint", node.pod ?? node.pid ?? NONE, element("div", "warn", node.reason ?? ""))],
    ...(status.replicas.standby
      ? [["Lag", "number", (node) => ("lag_bytes" in node ? bytes(node.lag_bytes) : "")]] : []),
    ["Restarts", "number", (node) => element("span", node.restarts ? "warn" : "faint", node.restarts)],
  ]);
  showTable("checkpoints", checkpoints, [
    ["Version", "", (saved) => grouped(saved.version)],
    ["Saved", "", (saved) =>
      (saved.created === null ? element("span", "bad", "unreadable") : faint(clock(saved.created)))],
    ["Tags", "wide", (saved) => element("span", "", ...saved.tags.map((tag) => element("span", "tag", tag)))],
    ["Size", "number", (saved) => (saved.created === null ? NONE : bytes(saved.bytes))],
  ]);
  byId("more-checkpoints").hidden = !hasMore;
  showTable("conditions", status.conditions.toReversed(), [
    ["Since", "", (condition) => time(condition.last_transition_time)],
    ["Condition", "", ({ type, status }) => (status === "True" ? stateOf(type) : stateOf("", `not ${type}`))],
    ["Reason", "wide", ({ reason, message }) => element("span", "", reason, faint(` ${message}`))],
  ]);
  showTable("events", status.events.toReversed(), [
    ["Time", "", (event) => time(event.time)],
    ["Reason", "", (event) => element("span", event.type === "Warning" ? "warn" : "", event.reason)],
    ["Message", "wide", (event) => event.message],
  ]);
}

function showNotice(tone, text) {
  const notice = byId("notice");
  notice.hidden = !text;
  notice.className = `notice ${tone}`;
  if (notice.textContent !== text) notice.textContent = text;
}

function showState(state) {
  fill(byId("state"), stateOf(state));
  document.title = `${state} · ${byId("name").textContent}`;
}

function showJob(data) {
  const { status } = data;
  byId("name").textContent = data.name.split("/").findLast(Boolean) ?? "Temporary job";
  showState(status.state);
  const end = hasEnded(status) ? Date.parse(status.completion_time) : data.now;
  const age = status.start_time && brief(end - Date.parse(status.start_time));
  byId("about").textContent = [data.name, status.address, age && `${hasEnded(status) ? "ran" : "up"} ${age}`]
    .filter(Boolean).join("  ·  ");
  const troubled = ["Restarting", "Suspended", "Failed"].includes(status.state);
  showNotice(TONES[status.state], troubled ? status.conditions.at(-1).message : "");
  byId("sign-in").hidden = true;
  byId("job").hidden = false;
  byId("job").classList.remove("stale");
  showFigures(data);
  showCharts(data);
  showTables(data);
}

// `last` is the master's last answer, or null.
function showSilence(last) {
  if (last && hasEnded(last.status)) {
    const { state, conditions } = last.status;
    return showNotice(TONES[state], `${state}: ${conditions.at(-1).message}\nThe master has exited.`);
  }
  showState("No master");
  byId("job").classList.add("stale");
  showNotice("warn", `The master does not answer.${last ? ` This is the job as of ${clock(last.now)}.` : ""}
    The page goes on when a master is back. Until then, “tensorkeep status” has the job's state.`);
}

let onToken = () => {};

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  onToken(byId("token").value.trim());
  byId("token").value = "";
});

// The token stays in this tab, and leaves it only in a header.
async function askForToken() {
  let refused = sessionStorage.getItem(TOKEN_KEY) !== null;
  sessionStorage.removeItem(TOKEN_KEY);
  showNotice("", "");
  showState("Locked");
  byId("job").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
  for (; ; refused = true) {
    byId("refusal").hidden = !refused;
    const token = await new Promise((resolve) => (onToken = resolve));
    // No token has other characters, and fetch would throw on some.
    if (/^[!-~]+$/.test(token)) return sessionStorage.setItem(TOKEN_KEY, token);
  }
}

// Null if the master wants another token.
async function fetchData() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const reply = await fetch("page.json", {
    headers: token === null ? {} : { Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (reply.status === 401) return null;
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.json();
}

async function poll() {
  for (let last = null; ; ) {
    const data = await fetchData().catch(() => showSilence(last));
    if (data === null) {
      await askForToken();
      continue;
    }
    if (data) showJob((last = data));
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

poll();
