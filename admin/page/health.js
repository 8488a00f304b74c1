
// The top of the page: is anything wrong?

const LATELY = 10; // seconds
const ENDPOINTS_SHOWN = 5; // of the strained, and of the spared
const percent = (share) => `${Math.round(100 * share)}%`;
const mebibytes = (bytes = 0) => `${amount(bytes / 2 ** 20)} MiB`;
const perSecond = (n) => `${amount(n)}/s`;

// lately returns the mean of the last rates of a series.
function lately(series = []) {
  const last = series.slice(-LATELY);
  return last.reduce((sum, rate) => sum + rate, 0) / (last.length || 1);
}

// A limit is short of room while it says so, or sheds.
const shortOfRoom = () => limitsOf(session.status).filter(({ limit }) => limit.overload || limit.shedding);

function upstreamTrouble({ upstream }, rate) {
  const causes = Object.entries(upstream.errors ?? {}).filter(([, n]) => n).map(([cause, n]) => `${cause.replaceAll("_", " ")} ${amount(n)}`);
  return ["The upstream is failing", joined([
    `Requests that the upstream did not answer: ${perSecond(rate)}. In all: ${causes.join(", ")}.`,
    upstream.last_error && `The last, at ${moment(upstream.last_error_at)}: ${upstream.last_error}`,
  ], "\n")];
}

// A few errors and refusals are usual. These shares are those of the alert rules.
function gateTroubles(gate, { failingUpstream, braked }) {
  const rates = session.history.gates[gate.name], [served, failed, refused] = [rates.served, rates.failed, rates.refused].map(lately);
  const all = served + failed + refused, own = limitsOf(session.status).filter((other) => other.gate === gate);
  const rising = (field) => own.filter(({ id }) => session.rates.get(id)?.[field] > 0).map(({ id }) => id);
  const explained = braked || gate.limits.some((limit) => limit.shedding), refusing = rising("refused"), full = rising("overflowed");
  return [
    gate.store?.down && ["The shared store is down", `The shared limits of ${gate.name} follow their outage settings.`],
    !failingUpstream && failed > 0.05 * (served + failed) && ["Requests are failing", `${percent(failed / (served + failed))} of what ${gate.name} admits ends in a server error.`],
    !explained && refused > 0.25 * all && refused >= 1 &&
      ["Much is refused", `${gate.name} refuses ${percent(refused / all)} of its traffic${refusing.length ? `, by ${inWords(refusing)}` : ""}.`],
    full.length && ["A key table is full", `New clients find no room at ${inWords(full)}.`],
    gate.restart.save_error && ["The state file cannot be saved", gate.restart.save_error],
    gate.kill_switch && ["The kill switch is on", `The limits and deny rules of ${gate.name} refuse nobody.`],
  ];
}

// troubles returns a heading for each, the worst first, and a text unless it has a place of its own.
function troubles() {
  const { status, history, brake, lost } = session;
  const unanswered = lately(history.upstream_errors), braked = brake.engaged.some((c) => !c.tenant);
  return [
    lost && ["No answer"],
    braked && ["The brake is on"],
    unanswered > 0 && upstreamTrouble(status, unanswered),
    shortOfRoom().length && [shortOfRoom().some(({ limit }) => limit.overload) ? "Overloaded" : "Requests were shed just now"],
    ...status.gates.flatMap((gate) => gateTroubles(gate, { failingUpstream: unanswered > 0, braked })),
    status.reload_error && ["A reload failed"],
  ].filter(Boolean);
}

function describeShortage({ limit: { overload, shadow }, id }) {
  const why = overload?.cause === "memory" ? `the process uses ${mebibytes(overload.memory_used)} of ${mebibytes(overload.memory_limit)}` : "requests queue inside the server";
  return joined([
    overload ? `${id} has been overloaded since ${moment(overload.since)}: ${why}.` : `${id} has had no slot in time for some requests.`,
    shadow && "It is shadowed, so it only counts whom it would shed.",
  ], " ");
}

function drawRows(list, rows) {
  list.parentElement.hidden = !rows.length;
  reconcile(list, "row", [...rows.entries()], ([i]) => String(i), (part, [, [name, value]]) => {
    setText(part("name"), name);
    setText(part("value"), value);
  });
}

function endpointRows(endpoints, count, describe) {
  const rows = endpoints.slice(0, ENDPOINTS_SHOWN).map((e) => [joined([e.name === "*" ? "unnamed" : e.name, e.route && `(${e.route})`], " "), describe(e)]);
  return count > rows.length ? [...rows, ["and more", ""]] : rows;
}

function drawShortage(part, short) {
  const { gate, limit, id } = short, { overload, shedding } = limit, rates = session.rates.get(id);
  setText(part("text"), describeShortage(short));
  setText(part("cap"), amount(limit.cap ?? limit.concurrency));
  setText(part("waiting"), amount(limit.waiting ?? 0));
  setText(part("shed"), rates ? amount(rates.refused + rates.would_refuse) : "–");

  const own = overload?.strained ? (gate.endpoints ?? []).filter((e) => e.limit === limit.name) : [];
  const strained = own.filter((e) => e.strained), spared = own.filter((e) => !e.strained && (e.in_flight || e.idle_ns < LATELY * 1e9));
  const slowest = strained.toSorted((a, b) => b.latency_ns - a.latency_ns)[0];
  part("latency").parentElement.hidden = !slowest;
  setText(part("latency"), duration(slowest?.latency_ns ?? 0));
  setText(part("baseline"), `usually ${duration(slowest?.baseline_ns ?? 0)}`);
  drawRows(part("strained"), endpointRows(strained, overload?.strained, (e) => `${duration(e.latency_ns)}, usually ${duration(e.baseline_ns)}`));
  drawRows(part("spared"), endpointRows(spared, spared.length, (e) => duration(e.latency_ns)));

  const shares = (counts) => counts.map(([name, n]) => [name, n / shedding.total]).filter(([, share]) => share >= 0.01);
  const networks = shedding ? shares(shedding.networks.map((n) => [n.network, n.count])).slice(0, ENDPOINTS_SHOWN) : [];
  const rest = 1 - networks.reduce((sum, [, share]) => sum + share, 0);
  if (shedding?.networks.length && rest >= 0.01) networks.push([networks.length ? "others" : "no network stands out", rest]);
  const inPercent = (rows) => rows.map(([name, share]) => [name, percent(share)]);
  drawRows(part("networks"), inPercent(networks));
  drawRows(part("priorities"), inPercent(shedding ? shares(Object.entries(shedding.priorities)) : []));
}

function drawHealth() {
  const { status } = session, found = troubles(), heading = found[0]?.[0];
  $("health").className = "card " + (heading ? "bad" : "good");
  setText($("health-title"), heading ?? "Nothing is wrong");
  document.title = heading ? `${heading} – weir` : "weir";
  reconcile($("shortages"), "shortage", shortOfRoom(), ({ id }) => id, drawShortage);
  setText($("health-text"), [...new Set(found.map(([, text]) => text).filter(Boolean))].join("\n"));
  const loaded = Math.max(Date.parse(status.started), ...status.gates.map((gate) => Date.parse(gate.policy_since)));
  setBanner("reload-error", status.reload_error &&
    `A reload failed at ${moment(status.reload_error_since)}. Still in force: what was loaded at ${moment(loaded)}.\n${status.reload_error}`);
  setText($("uptime"), `Up for ${span(status.uptime_seconds)}, with the policy loaded at ${moment(loaded)}.`);
}
