
// The gates' charts, and the table of limits.

const RATES = ["offered", "served", "refused", "failed", "would_refuse"];
const limitsOf = (status) => status.gates.flatMap((gate) => gate.limits.map((limit) => ({ gate, limit, id: `${gate.name}/${limit.name}` })));

// ceiling returns the least round number that n fits under.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= n);
}

function describeKillSwitch(gate) {
  const state = `The kill switch of ${gate.name} is ${gate.kill_switch ? "on" : "off"}`;
  if (gate.kill_switch) return [`${state}: its limits and deny rules refuse nobody. Allow lists and the brake still do.`, "good"];
  const shadowed = gate.limits.filter((limit) => limit.shadow).map((limit) => limit.name);
  if (gate.shadow) shadowed.push("its deny rules");
  return shadowed.length ? [`${state}. Still shadowed: ${inWords(shadowed)}.`, "would"] : [`${state}, and all its limits are enforced.`, "good"];
}

function describeShadow({ gate, limit, id }) {
  const state = `The shadow switch of ${id} is ${limit.shadow_switch ? "on" : "off"}`;
  if (limit.shadow_switch || !limit.shadow) return [`${state}, and the limit ${limit.shadow ? "refuses nobody" : "is enforced"}.`, "good"];
  return [`${state}, but ${gate.kill_switch ? "the kill switch" : "the policy"} still shadows the limit.`, "would"];
}

function drawChart(part, gate) {
  const { ago_seconds: ago, gates } = session.history, rates = gates[gate.name];
  const minutes = Math.max(1, Math.ceil(ago.length / 60)), top = ceiling(Math.max(10, ...RATES.flatMap((rate) => rates[rate])));
  const xs = ago.map((seconds) => Math.max(0, 100 - (100 * (seconds - ago.at(-1))) / (60 * minutes)).toFixed(2));
  setText(part("top"), compact.format(top));
  setText(part("middle"), compact.format(top / 2));
  setText(part("from"), `${minutes} min ago`);
  part("chart").setAttribute("aria-label", `Rates of ${gate.name} over the last ${minutes} min, all within ${top} a second`);
  for (const rate of RATES) {
    const series = rates[rate], shown = series.some((n) => n > 0);
    setText(part(rate), series.length ? amount(series.at(-1)) : "–");
    part(rate).parentElement.hidden = !shown && ["failed", "would_refuse"].includes(rate);
    const line = series.map((n, i) => `${xs[i]} ${(100 - (100 * n) / top).toFixed(2)}`).join("L");
    part(rate + "-line").setAttribute("d", shown ? "M" + line : "");
    part(rate + "-area")?.setAttribute("d", shown ? `M${line}V100H${xs[0]}Z` : "");
  }
}

function drawGate(part, gate) {
  setText(part("name"), gate.name);
  const shadowed = gate.limits.filter((limit) => limit.shadow).length;
  if (gate.kill_switch) setPill(part("mode"), "kill switch on", "would");
  else if (gate.shadow) setPill(part("mode"), "shadow by policy", "would");
  else if (shadowed) setPill(part("mode"), `${shadowed} of ${gate.limits.length} shadowed`, "would");
  else setPill(part("mode"), "enforcing", "good");
  setSwitch(part("kill"), `Shadow all of ${gate.name}`, gate.kill_switch, (on) =>
    change("shadow", { gate: gate.name, on }, (after) => describeKillSwitch(after.gates.find(({ name }) => name === gate.name))));

  drawChart(part, gate);

  const facts = [`${amount(gate.in_flight)} in flight`];
  if (gate.limits.some((limit) => limit.max_waiting)) facts.push(`${amount(gate.limits.reduce((sum, limit) => sum + (limit.waiting ?? 0), 0))} waiting`);
  if (gate.store?.down) facts.unshift("The shared store is down");
  if (gate.max_sessions) facts.push(`${amount(gate.sessions ?? 0)} of ${amount(gate.max_sessions)} sessions`);
  if (gate.kernel_drops) facts.push(`${amount(gate.kernel_drops)} kernel drops`);
  if (gate.untrusted_headers) facts.push(`${amount(gate.untrusted_headers)} untrusted forwarding headers`);
  facts.push(`${amount(gate.refused)} refused in all`);
  setText(part("facts"), facts.join(" · "));
  part("facts").classList.toggle("bad", Boolean(gate.store?.down));
}

// fullest returns the part of a limit that is nearest its ceiling.
function fullest(limit, gate) {
  const uses = [], strained = (gate.endpoints ?? []).filter((e) => e.limit === limit.name && e.strained);
  if (limit.max_keys) uses.push([limit.keys, limit.max_keys, "keys"]);
  else if (strained.length) uses.push([strained.reduce((sum, e) => sum + e.in_flight, 0), limit.cap, "in flight, where strained"]);
  else if (limit.cap || limit.concurrency) uses.push([limit.in_flight, limit.cap ?? limit.concurrency, "in flight"]);
  if (limit.quota) uses.push([limit.quota.size - limit.quota.remaining, limit.quota.size, limit.unit ?? "tokens"]);
  return uses.sort((a, b) => b[0] / b[1] - a[0] / a[1])[0] ?? [0, 0];
}

// describeLine says how many wait for a limit, and how long they have lately.
function describeLine(limit, rates) {
  if (!limit.max_waiting) return "";
  const line = `${amount(limit.waiting ?? 0)} of ${amount(limit.max_waiting)} waiting`;
  return rates?.waited > 0 && rates.wait_ns > 0 ? `${line}\n${amount(rates.waited)}/s wait about ${duration(rates.wait_ns / rates.waited)}` : line;
}

function drawLimit(part, { gate, limit, id }) {
  setText(part("gate"), gate.name);
  setText(part("name"), limit.name);
  setText(part("terms"), [
    limit.by, limit.rate && `${limit.rate}, burst ${amount(limit.burst)}`,
    limit.window && joined([limit.kind !== "fixed" && limit.kind, "window", limit.window, limit.timezone], " "),
    limit.unit && `counts ${limit.unit}`, limit.plans && `plans: ${limit.plans.join(", ")}`, limit.shared && "across instances",
    limit.concurrency && `${amount(limit.concurrency)} at once`,
    limit.cap && `auto cap, ${amount(limit.min_concurrency)} to ${amount(limit.max_concurrency)}`,
    limit.max_wait_ns && `waits up to ${duration(limit.max_wait_ns)}`,
    limit.share_by && limit.share_by !== "none" && `shared by ${limit.share_by}`, limit.charge === "failure" && "failures only",
  ].filter(Boolean).join(" · "));

  const [used, size, unit] = fullest(limit, gate);
  const rates = session.rates.get(id);
  const overflow = rates?.overflowed > 0;
  // An auto cap is full whenever it binds, so only its refusals are a bad sign.
  const strained = limit.cap ? rates?.refused > 0 : used / size >= 0.75;
  part("bar").style.width = used ? `max(3px, ${(100 * used) / size}%)` : "0";
  part("bar").className = strained || overflow ? "refused" : "admitted";
  setText(part("use"), size ? `${amount(used)} of ${amount(size)} ${unit}${overflow ? ", overflowing" : ""}` : "not known");
  setText(part("line"), describeLine(limit, rates));
  setText(part("charged"), rates ? amount(rates.charged) : "–");
  const would = rates?.would_refuse > 0 && !rates.refused;
  setText(part("refused"), !rates ? "–" : would ? `would ${amount(rates.would_refuse)}` : amount(rates.refused));
  part("refused").className = "number " + (would ? "would" : rates?.refused > 0 ? "refused" : "");

  part("why").hidden = !limit.shadow;
  setText(part("why"), limit.mode === "shadow" ? "shadowed by policy" : "shadowed");
  setSwitch(part("shadow"), `Shadow ${limit.name} of ${gate.name}`, limit.shadow_switch, (on) =>
    change("shadow", { gate: gate.name, limit: limit.name, on }, (after) => describeShadow(limitsOf(after).find((other) => other.id === id))));
}

// record works out the limits' rates. The server keeps totals, and rates are their differences.
function record(session) {
  const { status, counted: before } = session, seconds = status.uptime_seconds - before.uptime_seconds;
  session.counted = status;
  if (seconds <= 0) return;
  const old = new Map(limitsOf(before).map(({ id, limit }) => [id, limit]));
  const fields = ["charged", "refused", "would_refuse", "overflowed", "waited", "wait_ns"];
  session.rates = new Map(limitsOf(status).map(({ id, limit }) =>
    [id, Object.fromEntries(fields.map((f) => [f, Math.max(0, (limit[f] ?? 0) - ((old.get(id) ?? limit)[f] ?? 0)) / seconds]))]));
}
