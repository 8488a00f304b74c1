
// The brake, the noisiest networks, the lists, and what becomes of changes.

const NETWORKS_SHOWN = 8;
const PAGE = 100; // entries of a list that are drawn at a time
const whom = (tenant) => (tenant ? `tenant ${tenant}` : "everybody");

// drawEntries draws the first of a list that may be long, and a button for more.
function drawEntries(id, items, keyOf, fill) {
  const shown = session.shown[id] ?? PAGE, more = $(id + "-more");
  reconcile($(id), "entry", items.slice(0, shown), keyOf, fill);
  more.hidden = items.length <= shown;
  setText(more, `Show more (${exactly(items.length - shown)} hidden)`);
  more.onclick = () => {
    session.shown[id] = shown + 5 * PAGE;
    draw();
  };
}

function drawBrake() {
  const { brake, status } = session, global = brake.engaged.find((c) => !c.tenant), count = brake.engaged.length;
  $("brake-card").hidden = !status.brake;
  setBanner("alarm", global && `The brake is on (${global.mode}). ${global.actor}: ${global.reason}`);
  setPill($("brake-state"), global?.mode ?? (count ? `${exactly(count)} ${count === 1 ? "tenant" : "tenants"} braked` : "released"), count ? "bad" : "good");
  const fill = (part, c) => {
    setText(part("name"), `${c.mode} for ${whom(c.tenant)}`);
    setText(part("detail"), `${c.actor}, ${moment(c.time)}: ${c.reason}`);
    part("action").hidden = true;
  };
  drawEntries("engaged", brake.engaged, (c) => c.tenant ?? "", (part, c) => {
    fill(part, c);
    part("action").hidden = false;
    setButton(part("action"), "Resume…", whom(c.tenant), () => {
      const { mode, tenant, reason } = $("brake").elements;
      mode.value = "released";
      tenant.value = c.tenant ?? "";
      reason.focus();
    });
  });
  $("history-part").hidden = !brake.audit.length;
  setText($("history-title"), `History (${exactly(brake.audit.length)})`);
  drawEntries("history", brake.audit.toReversed(), (c) => String(c.seq), fill);
}

function describeBrake({ tenant, mode }, { changed, in_force: now, brake }) {
  if (mode !== "released") {
    const set = `The brake for ${whom(tenant)} ${changed ? "is" : "was already"} set to ${mode}.`;
    return now?.mode === mode ? [set, "good"] : [`${set} In force: ${now ? `${now.mode} for ${whom(now.tenant)}` : "no brake"}.`, "would"];
  }
  const done = changed ? `The brake for ${whom(tenant)} is released.` : `Nothing changed: there was no brake for ${whom(tenant)}.`;
  if (now) return [`${done} Still in force: ${now.mode} for ${whom(now.tenant)}.`, "would"];
  const others = brake.engaged.slice(0, 3).map((c) => whom(c.tenant));
  if (brake.engaged_count > others.length) others.push(`${exactly(brake.engaged_count - others.length)} more`);
  return [others.length ? `${done} Still braked: ${inWords(others)}.` : done, changed && (tenant || !others.length) ? "good" : "would"];
}

onSubmit("brake", async ({ mode, tenant, reason }) => {
  const body = { mode: mode.value, tenant: tenant.value.trim() || undefined, reason: reason.value };
  const scope = body.tenant ? `tenant ${body.tenant} only` : "everybody";
  const exception = "Routes that stay open are left alone.";
  if (body.mode === "stop-now") {
    if (!await confirmed(`Stop ${scope} now?`, `New work is refused, and work in flight is cancelled. ${exception}`, "Stop now")) return;
  } else if (body.mode === "drain" && !body.tenant) {
    if (!await confirmed("Drain everybody?", `All new work is refused until somebody resumes. ${exception}`, "Drain")) return;
  }
  // The tenant stays in the form, lest the next change go to everybody.
  if (await change("brake", body, (after) => describeBrake(body, after))) reason.value = "";
});

function drawNetworks(networks) {
  $("networks-card").hidden = !networks;
  if (!networks) return;
  $("networks-on").checked = networks.on;
  setText($("networks-note"), !networks.on ? "Off."
    : `${networks.top.length ? "Refusals" : "No refusals"} in the last minute or two, shadowed ones included.`);
  reconcile($("networks"), "entry", networks.top.slice(0, NETWORKS_SHOWN), (n) => n.network, (part, n, node) => {
    node.style.setProperty("--share", `${(100 * n.refusals) / networks.top[0].refusals}%`);
    setText(part("name"), n.network);
    setText(part("detail"), `${n.gate} · ${n.reason.replaceAll("_", " ")}`);
    setText(part("count"), amount(n.refusals));
    setButton(part("action"), "Deny…", n.network, () => {
      $("deny").elements.entry.value = n.network;
      $("deny").elements.entry.focus();
    });
  });
}

$("networks-on").onchange = ({ target }) =>
  change("networks", { on: target.checked }, ({ networks }) => [networks.on ? "Counting networks." : "The networks are forgotten.", "good"]);

// entriesOf turns each gate's lists into one row for each entry, with its gates.
function entriesOf(byGate) {
  const rows = new Map();
  for (const [gate, lists] of Object.entries(byGate)) {
    for (const [list, entries] of Object.entries(lists)) {
      for (const entry of entries) {
        const id = `${list} ${entry}`;
        if (!rows.has(id)) rows.set(id, { id, list, entry, gates: new Set() });
        rows.get(id).gates.add(gate);
      }
    }
  }
  return [...rows.values()];
}

function drawLists() {
  const { added, rules, status } = session, shadowed = status.gates.filter((gate) => gate.shadow).map((gate) => gate.name);
  const fill = (part, { list, entry, gates }) => {
    const idle = list.startsWith("deny") ? shadowed.filter((name) => gates.has(name)) : [];
    setText(part("name"), entry);
    setText(part("detail"), joined([list.replace("_files", " file").replace("_", " "), [...gates].join(", "), idle.length && `not enforced on ${inWords(idle)}`]));
  };
  drawEntries("lists", added.toReversed(), (row) => row.id, (part, row) => {
    fill(part, row);
    setButton(part("action"), "Remove", row.entry, () => remove(row));
  });
  $("rules-part").hidden = !rules.length;
  setText($("rules-title"), `In the policy (${exactly(rules.length)})`);
  drawEntries("rules", rules, (row) => row.id, (part, row) => {
    fill(part, row);
    part("action").hidden = true;
  });
  setOptions($("deny").elements.gate, [["all", ""], ...status.gates.map(({ name }) => [name, name])]);
}

async function remove({ list, entry }) {
  if (list === "allow" && !await confirmed(`Remove ${entry} from the allow list?`,
    "It is refused unless another entry allows it. If this is a gate's last allow entry, everybody is let in.", "Remove")) return;
  const removed = await change("lists", { list, remove: [entry] }, async () => {
    const left = (await call("lookup", { address: entry })).denials.filter((d) => !d.shadow && !d.route);
    if (left.length) return [`The entry is removed, but ${entry} is refused ${inWords(left.map(describeDenial))}.`, "would"];
    return [list === "deny" ? `${entry} is no longer denied.` : `The entry is removed, and the gates' lists let ${entry} in.`, "good"];
  });
  if (removed) $("deny").elements.entry.focus({ preventScroll: true });
}

onSubmit("deny", async ({ entry, gate }) => {
  const only = gate.value || undefined, { address, bits } = await call("lookup", { address: entry.value });
  const ipv6 = address.includes(":"), where = only ? `gate ${only}` : "every gate";
  if (bits < (ipv6 ? 32 : 16)) {
    const size = ipv6 ? `${exactly(2 ** (32 - bits))} providers' /32 networks` : `${exactly(2 ** (32 - bits))} addresses`;
    const scope = bits ? `${address.includes("-") ? "more than " : ""}${size}` : `every ${ipv6 ? "IPv6" : "IPv4"} address`;
    if (!await confirmed(`Deny ${address} on ${where}?`, `That is ${scope}, health checks included.`, "Deny")) return;
  }
  const chosen = () => session.status.gates.filter(({ name }) => !only || name === only);
  const listed = chosen().every(({ name }) => session.added.find(({ id }) => id === `deny ${address}`)?.gates.has(name));
  const denied = await change("lists", { gate: only, list: "deny", add: [address] }, () => {
    const gates = chosen();
    const idle = gates.filter((g) => g.shadow), enforcing = gates.filter((g) => !g.shadow).map((g) => g.name);
    return [joined([
      enforcing.length ? `${address} ${listed ? "was already" : "is"} denied on ${inWords(enforcing)}, by this instance${gates.every(hasStateFile) ? "" : " until it restarts"}.` : `${address} is listed, but not denied.`,
      ...idle.map((g) => `The entry is not enforced on ${g.name}, ${g.kill_switch ? "whose kill switch is on" : "whose policy is in shadow mode"}.`),
    ], " "), idle.length ? "would" : "good"];
  });
  if (denied) entry.value = "";
});

function drawChanges() {
  const { changes } = session;
  setText($("changes-note"), changes.length ? "" : "None since this instance started.");
  drawEntries("changes", changes.toReversed(), (c) => String(c.seq), (part, c) => {
    setText(part("name"), c.detail);
    setText(part("detail"), joined([`${c.actor}, ${moment(c.time)}`, c.reason], ": "));
    part("action").hidden = true;
  });
}

const hasStateFile = (gate) => Boolean(gate.restart.state_file);
const forgottenLimits = ({ gates }) => gates.flatMap((gate) => gate.restart.forgets.map((name) => `${gate.name}/${name}`));

function drawReach() {
  const { status } = session, { gates } = status, alone = "This instance only.";
  const survives = (kept) => (kept ? "A restart keeps it." : "A restart forgets it.");
  const shared = limitsOf(status).filter(({ limit }) => limit.shared).map(({ id }) => id), forgotten = forgottenLimits(status);
  const inSome = (field) => gates.some((gate) => gate.restart[field]);
  reconcile($("reach"), "entry", [
    status.brake && ["The brake", `${inSome("shares_brake") ? "Every instance with the same store." : alone} ${survives(inSome("keeps_brake"))}`],
    ["A deny or a shadow switch", `${alone} ${survives(gates.every(hasStateFile))}`],
    ["A reset", shared.length ? `Every instance for ${inWords(shared)}, by default within a minute. For other limits, this instance only.` : alone],
    status.can_reload && ["A reload", alone],
    ["What clients have spent, and bans", forgotten.length ? `A restart forgets those of ${inWords(forgotten)}.` : "A restart keeps all that lasts over a minute."],
  ].filter(Boolean), ([name]) => name, (part, [name, detail]) => {
    setText(part("name"), name);
    setText(part("detail"), detail);
    part("action").hidden = true;
  });
}
