
// Signing in, and keeping up with the server.

const LISTS_EVERY = 5; // polls

function draw() {
  const { status, lost } = session;
  $("reload").hidden = !status.can_reload;
  setBanner("offline", lost && `${lost} The figures are from ${moment(session.heard)}.`);
  $("console").classList.toggle("stale", Boolean(lost));
  setPill($("link"), lost ? "stale" : "live", lost ? "bad" : "good");
  drawHealth();
  drawRestart();
  reconcile($("gates"), "gate", status.gates, (gate) => gate.name, drawGate);
  reconcile($("limits"), "limit", limitsOf(status), ({ id }) => id, drawLimit);
  drawLookup();
  drawBrake();
  drawNetworks(status.networks);
  drawLists();
  drawChanges();
  drawReach();
}

// switchedOn names all that an operator has set, and a restart may lose.
function switchedOn({ status, brake, added }) {
  return [
    ...brake.engaged.map((c) => `the brake for ${whom(c.tenant)}`),
    ...status.gates.filter((gate) => gate.kill_switch).map((gate) => `the kill switch of ${gate.name}`),
    ...limitsOf(status).filter(({ limit }) => limit.shadow_switch).map(({ id }) => `the shadow switch of ${id}`),
    ...added.map(({ id }) => id),
  ];
}

// noteRestart tells a restart from another instance, which was up while the last one answered.
function noteRestart(before, after) {
  const { uptime_seconds: uptime, started } = after.status, isNew = 1000 * uptime < after.heard - before.heard + 1000;
  after.restart = {
    text: isNew ? `The server restarted at ${moment(started)}.` : `Another instance is answering, which started at ${moment(started)}.`,
    gone: new Set([...(before.restart?.gone ?? []), ...switchedOn(before)]),
    forgotten: isNew ? forgottenLimits(after.status) : [],
  };
  notify("", "");
}

function drawRestart() {
  const { restart } = session;
  $("restart").hidden = !restart;
  if (!restart) return;
  const inForce = switchedOn(session);
  for (const name of inForce) restart.gone.delete(name);
  const some = (names) => names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${exactly(names.length - 5)} more` : "");
  setText($("restart-text"), joined([
    restart.text,
    restart.gone.size && `Gone: ${some([...restart.gone])}.`,
    inForce.length && `In force: ${some(inForce)}.`,
    restart.forgotten.length && `Clients start afresh at ${some(restart.forgotten)}.`,
  ], "\n"));
}

// refresh reads the server's state. What is long and seldom changes is read only if
// thorough is set, or the status shows that it has changed.
async function refresh(current, thorough) {
  const turn = ++current.asked, before = { ...current }, ask = (endpoint, body) => call(endpoint, body, current);
  const [status, history] = await Promise.all([ask("status"), ask("history")]), next = { status, history, lost: "", heard: Date.now() };
  const restarted = Boolean(before.status) && status.instance !== before.status.instance;
  const brakeState = (s) => JSON.stringify(s?.brake);
  const changed = restarted || status.changes !== before.status?.changes;
  if (changed) next.changes = await ask("audit");
  if (thorough || changed) [next.added, next.rules] = (await Promise.all([ask("lists"), ask("rules")])).map(entriesOf);
  if (thorough || restarted || brakeState(status) !== brakeState(before.status)) next.brake = await ask("brake");
  const lookup = before.query && await ask("lookup", before.query)
    .then((found) => ({ found: { ...found, time: Date.now() } }), (error) => ({ found: null, lookupError: error.message }));
  if (turn < current.answered) { // a later one has overtaken it
    if (thorough) await refresh(current, true);
    return;
  }
  Object.assign(current, next, current.query === before.query && lookup, { answered: turn });
  if (restarted) {
    Object.assign(current, { rates: new Map(), counted: status });
    noteRestart(before, current);
  }
  if (before.status?.reload_error && !status.reload_error) dismiss("reload");
}

async function poll(current) {
  for (let round = 1; ; round++) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    if (session !== current) return;
    try {
      await refresh(current, round % LISTS_EVERY === 0 || Boolean(current.lost));
      record(current);
    } catch (error) {
      current.lost = error.message;
      if (!session) notify(error.message, "bad");
    }
    if (session === current) draw();
  }
}

function showConsole(shown) {
  $("sign-in").hidden = shown;
  for (const id of ["console", "session", "link"]) $(id).hidden = !shown;
}

function signOut() {
  session = null;
  $("confirm-no").click();
  $("lookup").reset(); // it may hold a client's key
  $("restart").hidden = true;
  showConsole(false);
  $("sign-in").elements.token.focus();
}

onSubmit("sign-in", async ({ actor, token }) => {
  const next = {
    actor: actor.value.trim(), token: token.value.trim(),
    rates: new Map(), shown: {}, asked: 0, answered: 0, lookups: 0,
  };
  token.value = "";
  await refresh(next, true);
  session = Object.assign(next, { counted: next.status });
  notify("", "");
  setText($("who"), next.actor);
  draw();
  showConsole(true);
  poll(next);
});

$("reload").onclick = () => {
  const loaded = (status) => status.gates.map((gate) => gate.policy_since).join(), before = loaded(session.status);
  change("reload", {}, (after) => [loaded(after) === before ? "Reloaded. The policy is as it was." : "The policy is reloaded.", "good"]);
};
$("sign-out").onclick = signOut;
$("restart-seen").onclick = () => {
  session.restart = null;
  draw();
};
