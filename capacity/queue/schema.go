package queue

import "github.com/weir/weir/capacity/internal/sqlstore"

// Times are Unix microseconds, with 0 for none.
//
// weir_queue has one row, and weir_queue_tenants one for each tenant in use.
// Both keep counts, so that no decision has to count jobs. Payloads lie apart
// because SQLite rewrites a whole row to change any of it.
var schema = sqlstore.Schema{Name: "queue", Migrations: []string{`
CREATE TABLE weir_queue (
	ceilings_version   BIGINT NOT NULL DEFAULT 0,
	max_running        BIGINT NOT NULL DEFAULT 0,
	max_tenant_running BIGINT NOT NULL DEFAULT 0,
	max_queued         BIGINT NOT NULL DEFAULT 0,
	max_tenant_queued  BIGINT NOT NULL DEFAULT 0,
	max_wait_ns        BIGINT NOT NULL DEFAULT 0,
	max_payload        BIGINT NOT NULL DEFAULT 0,
	braked             BOOLEAN NOT NULL DEFAULT FALSE,
	queued             BIGINT NOT NULL DEFAULT 0,
	running            BIGINT NOT NULL DEFAULT 0,
	unsent             BIGINT NOT NULL DEFAULT 0,
	serial             BIGINT NOT NULL DEFAULT 0,
	stops              BIGINT NOT NULL DEFAULT 0,
	started            BIGINT NOT NULL DEFAULT 0,
	waited_ms          BIGINT NOT NULL DEFAULT 0
);
INSERT INTO weir_queue DEFAULT VALUES;

CREATE TABLE weir_queue_tenants (
	tenant      {{text}} PRIMARY KEY,
	max_running BIGINT NOT NULL DEFAULT 0,
	max_queued  BIGINT NOT NULL DEFAULT 0,
	braked      BOOLEAN NOT NULL DEFAULT FALSE,
	queued      BIGINT NOT NULL DEFAULT 0,
	ready       BIGINT NOT NULL DEFAULT 0,
	running     BIGINT NOT NULL DEFAULT 0,
	turn        BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX weir_queue_tenants_next ON weir_queue_tenants (running, turn)
	WHERE ready > 0 AND NOT braked AND (max_running = 0 OR running < max_running);

CREATE TABLE weir_queue_jobs (
	id               {{serial}},
	tenant           {{text}} NOT NULL,
	initiator        {{text}} NOT NULL,
	kind             {{text}} NOT NULL,
	exclusive_key    {{text}} NOT NULL,
	idempotency_key  {{text}} NOT NULL,
	fingerprint      {{blob}},
	ceilings_version BIGINT NOT NULL,
	submitted_at     BIGINT NOT NULL,
	state            {{text}} NOT NULL,
	place            {{text}} NOT NULL,
	due              BIGINT NOT NULL,
	started_at       BIGINT NOT NULL DEFAULT 0,
	ended_at         BIGINT NOT NULL DEFAULT 0,
	attempts         BIGINT NOT NULL DEFAULT 0,
	worker           {{text}} NOT NULL DEFAULT '',
	fence            BIGINT NOT NULL DEFAULT 0,
	side_effect      BOOLEAN NOT NULL DEFAULT FALSE,
	stop             {{text}} NOT NULL DEFAULT '',
	actor            {{text}} NOT NULL DEFAULT '',
	reason           {{text}} NOT NULL DEFAULT '',
	error            {{text}} NOT NULL DEFAULT '',
	breach_dimension {{text}} NOT NULL DEFAULT '',
	breach_name      {{text}} NOT NULL DEFAULT '',
	breach_limit     BIGINT NOT NULL DEFAULT 0,
	breach_observed  BIGINT NOT NULL DEFAULT 0,
	deliveries       BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX weir_queue_jobs_tenant ON weir_queue_jobs (tenant, id);
CREATE INDEX weir_queue_jobs_state ON weir_queue_jobs (state, id);
CREATE INDEX weir_queue_jobs_ready ON weir_queue_jobs (tenant, id) WHERE place = 'ready';
CREATE INDEX weir_queue_jobs_blocked ON weir_queue_jobs (tenant, exclusive_key, id) WHERE place = 'blocked';
CREATE INDEX weir_queue_jobs_live ON weir_queue_jobs (due) WHERE ended_at = 0;
CREATE INDEX weir_queue_jobs_unsent ON weir_queue_jobs (due) WHERE place = 'unsent';
CREATE INDEX weir_queue_jobs_kept ON weir_queue_jobs (ended_at) WHERE place = 'kept';
CREATE UNIQUE INDEX weir_queue_jobs_idempotency ON weir_queue_jobs (tenant, idempotency_key)
	WHERE idempotency_key <> '';
CREATE UNIQUE INDEX weir_queue_jobs_holder ON weir_queue_jobs (tenant, exclusive_key)
	WHERE exclusive_key <> '' AND ended_at = 0 AND place <> 'blocked';

CREATE TABLE weir_queue_payloads (id BIGINT PRIMARY KEY, payload {{blob}} NOT NULL);
CREATE TABLE weir_queue_endings (state {{text}} PRIMARY KEY, total BIGINT NOT NULL);

CREATE TABLE weir_queue_brake (
	seq        BIGINT PRIMARY KEY,
	tenant     {{text}} NOT NULL,
	mode       {{text}} NOT NULL,
	actor      {{text}} NOT NULL,
	reason     {{text}} NOT NULL,
	changed_at BIGINT NOT NULL,
	in_force   BOOLEAN NOT NULL
);
CREATE UNIQUE INDEX weir_queue_brake_in_force ON weir_queue_brake (tenant) WHERE in_force;
`, `
ALTER TABLE weir_queue_tenants ADD COLUMN max_wait_ns BIGINT NOT NULL DEFAULT 0;
ALTER TABLE weir_queue_tenants ADD COLUMN max_payload BIGINT NOT NULL DEFAULT 0;
ALTER TABLE weir_queue_tenants ADD COLUMN run_limits {{text}} NOT NULL DEFAULT '';
ALTER TABLE weir_queue ADD COLUMN run_limits {{text}} NOT NULL DEFAULT '';
CREATE INDEX weir_queue_jobs_tenant_state ON weir_queue_jobs (tenant, state, id);
CREATE INDEX weir_queue_jobs_key ON weir_queue_jobs (exclusive_key, tenant, id) WHERE exclusive_key <> '';
CREATE INDEX weir_queue_brake_age ON weir_queue_brake (changed_at)
`, `
ALTER TABLE weir_queue ADD COLUMN clock_stopped BIGINT NOT NULL DEFAULT 0;
ALTER TABLE weir_queue ADD COLUMN clock_lost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE weir_queue_tenants ADD COLUMN clock_stopped BIGINT NOT NULL DEFAULT 0;
ALTER TABLE weir_queue_tenants ADD COLUMN clock_lost BIGINT NOT NULL DEFAULT 0;
UPDATE weir_queue SET clock_stopped = coalesce((SELECT changed_at FROM weir_queue_brake WHERE in_force AND tenant = ''), 0);
UPDATE weir_queue_tenants SET clock_stopped = coalesce((SELECT min(changed_at) FROM weir_queue_brake b
	WHERE in_force AND b.tenant IN ('', weir_queue_tenants.tenant)), 0) WHERE braked;
ALTER TABLE weir_queue_jobs ADD COLUMN expires BIGINT NOT NULL DEFAULT 0;
ALTER TABLE weir_queue_jobs ADD COLUMN shutdowns BIGINT NOT NULL DEFAULT 0;

CREATE TABLE weir_queue_holds (
	tenant        {{text}} NOT NULL,
	exclusive_key {{text}} NOT NULL,
	fence         BIGINT NOT NULL,
	due           BIGINT NOT NULL,
	PRIMARY KEY (tenant, exclusive_key)
)
`}}
