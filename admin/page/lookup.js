
// One client: what becomes of its next request, by what, and until when.

const RULES = {
  policy_deny: "the policy's deny list", added_deny: "a deny entry added here", allow: "the allow list",
  route_allow: "the route's allow list", country: "the country rules",
};
const OUTAGES = { local: "this instance's own count", open: "so it admits everybody", closed: "so it refuses everybody" };
const onRoutes = (routes) => (routes ? ` on ${inWords(routes.map((name) => name || "requests outside any route"))}` : "");
const nameOf = (row) => `${row.gate}/${row.limit}`;
const hasSpent = (row) => row.quota?.remaining < row.quota?.size || row.in_flight > 0;

function ending(row) {
  if (row.retry_seconds) return `for ${span(row.retry_seconds)}, until ${moment(Math.ceil(session.found.time / 1000 + row.retry_seconds) * 1000)}`;
  return {
    too_costly: "for good: the route costs more than the limit holds", unavailable: "until the shared store is back",
    table_full: "until the table of keys has room",
  }[row.reason] ?? "until work in flight ends";
}

function describeDenial(denial) {
  return `${denial.partly ? "in part " : ""}by ${RULES[denial.rule]} of ${denial.gate}${onRoutes(denial.route && [denial.route])}`;
}

function describeRefusal(found, v, where) {
  if (v.reason === "braked") return `Refused by the brake${found.brake ? ` (${found.brake.mode} for ${whom(found.brake.tenant)})` : ""}${where} until somebody resumes.`;
  if (v.limit) return `${v.reason === "banned" ? "Banned" : "Refused"} by ${nameOf(v)}${where} ${ending(v)}.`;
  const rules = found.denials.filter((d) => d.gate === v.gate && !d.shadow && (!d.route || !v.routes || v.routes.includes(d.route)));
  return `Refused ${inWords(rules.map(describeDenial))}.`;
}

function describeVerdict(found, v) {
  const others = found.verdicts.filter((other) => other !== v), isRest = v.outcome === "served" && !v.for && others.some((other) => other.gate === v.gate);
  const where = joined([
    v.endpoint && ` on ${v.endpoint}`, isRest ? (others.some((other) => other.endpoint) ? " elsewhere" : " on the other routes") : !v.endpoint && onRoutes(v.routes), v.for && `, while ${v.for},`,
  ], "");
  const seconds = (n) => duration(1e9 * n);
  switch (v.outcome) {
    case "served":
      return `Served${others.some((other) => other.gate !== v.gate) ? ` by ${v.gate}` : ""}${where.replace(/,$/, "")}.`;
    case "cached":
      return `Over the limit ${nameOf(v)}${where}, so it gets the cached status.`;
    case "waits":
      return joined([
        `Made to wait by ${nameOf(v)}${where}${v.wait_seconds ? ` for about ${seconds(v.wait_seconds)}` : ""}.`,
        v.shed_share >= 0.01 ? `About ${percent(v.shed_share)} of its requests are shed.` : v.max_wait_seconds && `It is refused after ${seconds(v.max_wait_seconds)} at most.`,
      ], " ");
    case "shed":
      return `Shed by ${nameOf(v)}${where}${v.shed_share < 1 ? `: about ${percent(v.shed_share)} of its requests,` : ""} until ${v.endpoint ? "the overload ends" : "work in flight ends"}.`;
  }
  return describeRefusal(found, v, where);
}

// obstacles returns a sentence for each verdict but those that serve the client.
const obstacles = (found) => found.verdicts.filter((v) => v.outcome !== "served").map((v) => describeVerdict(found, v));

function describeFound(found) {
  if (found.outcome !== "served") return joined(found.verdicts.map((v) => describeVerdict(found, v)), "\n") || describeRefusal(found, { reason: "braked" }, "");
  return found.unchecked.length ? "Served, by the limits that could be checked." : "Served.";
}

function toneOf(found) {
  if (!found || found.refused) return "bad";
  if (found.outcome !== "served") return "would";
  return found.unchecked.length ? "admitted" : "good";
}

// describeReading says how a key or tenant was read, unless that is plain.
function describeReading({ identities = {}, limits, brake }) {
  const { client, identities: named } = session.query;
  const read = Object.values(identities).flatMap(Object.entries)
    .filter(([name]) => (name === "tenant" && brake?.tenant) || limits.some((row) => row.by.split("+").includes("identity." + name)));
  const isPlain = read.every(([name, value]) => value === (named[name] ?? client)) && new Set(read.map(([name]) => name).filter((name) => !(name in named))).size < 2;
  return !isPlain && `Read as ${inWords(read.map(([name, value]) => `${name} ${value}`))}. To say otherwise, name each under More.`;
}

// caveats returns what keeps the answer from being the whole story.
function caveats(found) {
  const own = found.limits.filter((row) => row.by !== "global"), assumed = own.filter((row) => row.plan_assumed);
  const silent = found.limits.filter((row) => row.store_error);
  return [
    describeReading(found),
    ...found.denials.filter((d) => d.shadow).map((d) => `But for shadow mode it would be refused ${describeDenial(d)}.`),
    silent.length && `The shared store does not answer, so ${inWords(silent.map(nameOf))} cannot be read from it.`,
    !found.address && own.length && !silent.length && !own.some((row) => hasSpent(row) || row.unlimited) && "Nothing is spent under this name: check its spelling.",
    assumed.length && `This instance knows no plan for it, so ${inWords(assumed.map(nameOf))} shows the limit's own numbers. If it has a plan, choose that under More.`,
    found.unchecked.length && `Not checked: ${found.unchecked.map((u) => `${nameOf(u)} (needs ${inWords(u.needs.map((by) => (by === "session" ? "an address with its port" : by)))})`).join(", ")}.`,
  ].filter(Boolean);
}

function describeLeft(row) {
  if (row.exempt) return "exempt";
  if (row.unlimited) return "unlimited";
  return joined([
    row.quota && `${exactly(row.quota.remaining)} of ${exactly(row.quota.size)} ${row.unit ? row.unit + " " : ""}left`,
    row.concurrency && `${exactly(row.in_flight)} of ${exactly(row.concurrency)} in flight`,
  ]) || "not known";
}

function drawStanding(part, row) {
  setText(part("gate"), row.gate);
  setText(part("name"), row.limit);
  part("state").hidden = !row.reason;
  setPill(part("state"), row.refuses ? ({ banned: "banned", overloaded: "shedding" }[row.reason] ?? "refusing") : row.shadow ? "would refuse" : "waits", row.refuses ? "bad" : "would");
  setText(part("terms"), joined([
    row.by + onRoutes(row.routes), row.for && `${row.for} peers`, row.plan && `plan ${row.plan}`, row.adjusted && "raised or lowered",
    row.plan_assumed && "plan not known", row.shared && (row.store_error ? `store down: ${OUTAGES[row.outage]}` : "shared"),
    row.overflowed && "the table is full, so it shares this budget",
  ]));
  setText(part("left"), describeLeft(row));
  setText(part("when"), joined([
    row.cost > 1 && `needs ${exactly(row.cost)}`, row.retry_seconds && `passes in ${span(row.retry_seconds)}`,
    row.quota?.reset_seconds > (row.retry_seconds ?? 0) && `all back in ${span(row.quota.reset_seconds)}`,
    row.ban_seconds && row.reason === "rate_limited" && `a request before then starts a ban of ${span(row.ban_seconds)}`,
  ]));
  part("action").hidden = !row.quota;
  setButton(part("action"), "Reset", nameOf(row), () => reset(row));
}

async function reset(row) {
  const { query, found: { address } } = session, parts = row.by.split("+").map((part) => part.trim());
  const body = { gate: row.gate, limit: row.limit };
  if (parts.some((part) => part.startsWith("identity."))) {
    Object.assign(body, { identities: query.identities, plan: query.plan, route: query.route, client: address && !query.address ? undefined : query.client });
  }
  if (parts.some((part) => ["address", "network", "session"].includes(part))) body.address = query.address ?? query.client;
  if (row.by === "global" && !await confirmed(`Reset ${nameOf(row)} for everybody?`, "It is one budget for all clients, not this client's own.", "Reset")) return;
  await change("reset", body, ({ forgiven }) => {
    if (session.query !== query || !session.found) return [`${nameOf(row)} is reset.`, "would"];
    const after = session.found.limits.find((other) => nameOf(other) === nameOf(row)) ?? row, left = obstacles(session.found);
    const done = after.overflowed ? `${nameOf(row)} is not reset: its table is full, and others share this budget.`
      : `${nameOf(row)} ${forgiven || row.reason === "banned" ? "is reset" : "had nothing to reset"}: ${describeLeft(after)}.`;
    return [joined([
      done, ...(left.length ? left.map((text) => "Still: " + text) : ["No limit that was checked refuses it now."]),
      row.shared && "Another instance may go on refusing until it asks the store again, by default within a minute.",
    ], "\n"), left.length ? "would" : "good"];
  });
}

function drawLookup() {
  const { status, found, query } = session, form = $("lookup").elements;
  reconcile($("identities"), "field", status.identities, (name) => name, (part, name) => {
    setText(part("label"), name);
    part("input").name = "identity." + name;
  });
  const plans = [...new Set(limitsOf(status).flatMap(({ limit }) => limit.plans ?? []))].sort();
  form.plan.parentElement.hidden = !plans.length;
  setOptions(form.plan, [["as last seen", ""], ...plans.map((name) => [name, name])]);

  const routes = new Set(status.gates.flatMap((gate) => gate.routes.map(({ name }) => name)).filter(Boolean));
  setOptions($("routes"), [...routes].map((name) => [name, name]));

  $("found").hidden = !query;
  if (!query) return;
  const who = joined([query.client, query.address, ...Object.entries(query.identities).map((pair) => pair.join(" ")), query.route], ", ");
  $("verdict").className = "banner " + toneOf(found);
  setText($("verdict-who"), who);
  setText($("verdict-text"), found ? describeFound(found) : session.lookupError);
  setText($("caveats"), found ? caveats(found).join("\n") : "");
  reconcile($("standings"), "standing", found?.limits ?? [], nameOf, drawStanding);
}

onSubmit("lookup", async (form) => {
  const current = session, text = (input) => input.value.trim() || undefined;
  const identities = current.status.identities.map((name) => [name, text(form["identity." + name])]).filter(([, value]) => value);
  const query = {
    client: text(form.client), address: text(form.address), route: text(form.route), identities: Object.fromEntries(identities), plan: text(form.plan),
  };
  const asked = ++current.lookups;
  Object.assign(current, { query: null, found: null });
  drawLookup();
  const found = await call("lookup", query);
  if (session !== current || asked !== current.lookups) return;
  Object.assign(current, { query, found: { ...found, time: Date.now() } });
  dismiss("lookup");
  drawLookup();
  $("verdict").focus();
});
