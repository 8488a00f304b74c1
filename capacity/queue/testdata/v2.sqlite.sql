-- Version 2 of the queue schema, as commit 19b3c46 wrote it. Never edit or regenerate it.
BEGIN TRANSACTION;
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
, run_limits TEXT NOT NULL DEFAULT '');
INSERT INTO "weir_queue" VALUES(2,4,4,1048576,1048576,6307200000000000000,64,0,2,1,3,18,0,4,11,'{"WallTime":3600000000000,"StepTime":60000000000,"Counters":{"turns":9},"Output":1048576,"Grace":0,"Memory":1073741824,"CPUTime":120000000000,"Processes":8,"Threads":64,"Cgroup":""}');
CREATE TABLE weir_queue_brake (
	seq        BIGINT PRIMARY KEY,
	tenant     TEXT NOT NULL,
	mode       TEXT NOT NULL,
	actor      TEXT NOT NULL,
	reason     TEXT NOT NULL,
	changed_at BIGINT NOT NULL,
	in_force   BOOLEAN NOT NULL
);
INSERT INTO "weir_queue_brake" VALUES(1,'b','drain','on-call','incident',1798783599830827,1);
CREATE TABLE weir_queue_endings (state TEXT PRIMARY KEY, total BIGINT NOT NULL);
INSERT INTO "weir_queue_endings" VALUES('SUCCEEDED',1);
INSERT INTO "weir_queue_endings" VALUES('LIMIT_EXCEEDED',1);
INSERT INTO "weir_queue_endings" VALUES('WITHDRAWN',1);
CREATE TABLE weir_queue_jobs (
	id               INTEGER PRIMARY KEY AUTOINCREMENT,
	tenant           TEXT NOT NULL,
	initiator        TEXT NOT NULL,
	kind             TEXT NOT NULL,
	exclusive_key    TEXT NOT NULL,
	idempotency_key  TEXT NOT NULL,
	fingerprint      BLOB,
	ceilings_version BIGINT NOT NULL,
	submitted_at     BIGINT NOT NULL,
	state            TEXT NOT NULL,
	place            TEXT NOT NULL,
	due              BIGINT NOT NULL,
	started_at       BIGINT NOT NULL DEFAULT 0,
	ended_at         BIGINT NOT NULL DEFAULT 0,
	attempts         BIGINT NOT NULL DEFAULT 0,
	worker           TEXT NOT NULL DEFAULT '',
	fence            BIGINT NOT NULL DEFAULT 0,
	side_effect      BOOLEAN NOT NULL DEFAULT FALSE,
	stop             TEXT NOT NULL DEFAULT '',
	actor            TEXT NOT NULL DEFAULT '',
	reason           TEXT NOT NULL DEFAULT '',
	error            TEXT NOT NULL DEFAULT '',
	breach_dimension TEXT NOT NULL DEFAULT '',
	breach_name      TEXT NOT NULL DEFAULT '',
	breach_limit     BIGINT NOT NULL DEFAULT 0,
	breach_observed  BIGINT NOT NULL DEFAULT 0,
	deliveries       BIGINT NOT NULL DEFAULT 0
);
INSERT INTO "weir_queue_jobs" VALUES(1,'a','user','','','',NULL,2,1735689601000873,'SUCCEEDED','unsent',1735689601010078,1735689601008741,1735689601010078,1,'test',2,0,'','','','','','',0,0,0);
INSERT INTO "weir_queue_jobs" VALUES(2,'a','user','','','',NULL,2,1735689601010809,'LIMIT_EXCEEDED','unsent',1735689601020568,1735689601011530,1735689601020568,1,'test',6,0,'','','','run: LIMIT_EXCEEDED: counter "turns" reached 3; the limit is 2','counter','turns',2,3,0);
INSERT INTO "weir_queue_jobs" VALUES(3,'a','user','','site','',NULL,2,1735689601026206,'RUNNING','running',1735689611027231,1735689601027231,0,1,'test',10,0,'','','','','','',0,0,0);
INSERT INTO "weir_queue_jobs" VALUES(4,'a','user','export','site','once',X'3A822422D2E3F41DDD2E45F96E31CD459E064196055D689AE13A959AA1EB4EFB',2,1735689601028271,'QUEUED','blocked',8042889601028271,0,0,0,'',0,0,'','','','','','',0,0,0);
INSERT INTO "weir_queue_jobs" VALUES(5,'a','user','','','',NULL,2,1735689601029484,'WITHDRAWN','unsent',1735689601030260,0,1735689601030260,0,'',0,0,'withdraw','user','mistake','','','',0,0,0);
INSERT INTO "weir_queue_jobs" VALUES(6,'b','user','','','',NULL,2,1735689601031034,'QUEUED','delayed',1735690201040821,1735689601031837,0,1,'test',16,0,'','','','flaky','','',0,0,0);
CREATE TABLE weir_queue_payloads (id BIGINT PRIMARY KEY, payload BLOB NOT NULL);
INSERT INTO "weir_queue_payloads" VALUES(4,X'696E707574');
CREATE TABLE weir_queue_tenants (
	tenant      TEXT PRIMARY KEY,
	max_running BIGINT NOT NULL DEFAULT 0,
	max_queued  BIGINT NOT NULL DEFAULT 0,
	braked      BOOLEAN NOT NULL DEFAULT FALSE,
	queued      BIGINT NOT NULL DEFAULT 0,
	ready       BIGINT NOT NULL DEFAULT 0,
	running     BIGINT NOT NULL DEFAULT 0,
	turn        BIGINT NOT NULL DEFAULT 0
, max_wait_ns BIGINT NOT NULL DEFAULT 0, max_payload BIGINT NOT NULL DEFAULT 0, run_limits TEXT NOT NULL DEFAULT '');
INSERT INTO "weir_queue_tenants" VALUES('b',1,5,1,1,0,0,18,4730400000000000000,8,'{"WallTime":60000000000,"StepTime":0,"Counters":{"turns":2},"Output":0,"Grace":0,"Memory":0,"CPUTime":0,"Processes":0,"Threads":0,"Cgroup":""}');
INSERT INTO "weir_queue_tenants" VALUES('a',0,0,0,1,0,1,13,0,0,'');
CREATE TABLE weir_schema (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO "weir_schema" VALUES('queue',2);
CREATE INDEX weir_queue_tenants_next ON weir_queue_tenants (running, turn)
	WHERE ready > 0 AND NOT braked AND (max_running = 0 OR running < max_running);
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
CREATE UNIQUE INDEX weir_queue_brake_in_force ON weir_queue_brake (tenant) WHERE in_force;
CREATE INDEX weir_queue_jobs_tenant_state ON weir_queue_jobs (tenant, state, id);
CREATE INDEX weir_queue_jobs_key ON weir_queue_jobs (exclusive_key, tenant, id) WHERE exclusive_key <> '';
CREATE INDEX weir_queue_brake_age ON weir_queue_brake (changed_at)
;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('weir_queue_jobs',6);
COMMIT;
