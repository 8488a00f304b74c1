-- Version 2 of the usage schema, as commit 19b3c46 wrote it. Never edit or regenerate it.
BEGIN TRANSACTION;
CREATE TABLE weir_schema (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO "weir_schema" VALUES('usage',2);
CREATE TABLE weir_usage_alert (
		id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, name TEXT NOT NULL,
		tenant TEXT NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL, model TEXT NOT NULL,
		connection TEXT NOT NULL, payer TEXT NOT NULL,
		metric TEXT NOT NULL, period TEXT NOT NULL, level BIGINT NOT NULL,
		start BIGINT NOT NULL, observed BIGINT NOT NULL, raised BIGINT NOT NULL, due BIGINT NOT NULL);
INSERT INTO "weir_usage_alert" VALUES(1,'','bill','','','','','','platform','spend','monthly',50,1898553600000000,60,1898553600000000,0);
INSERT INTO "weir_usage_alert" VALUES(2,'','surge','acme','','','','','platform','spend','daily',50,1898553600000000,60,1898553600000000,0);
CREATE TABLE weir_usage_meter (
		threshold BIGINT NOT NULL, start BIGINT NOT NULL, total BIGINT NOT NULL,
		PRIMARY KEY (threshold, start));
INSERT INTO "weir_usage_meter" VALUES(1,1898553600000000,60);
INSERT INTO "weir_usage_meter" VALUES(2,1898553600000000,60);
CREATE TABLE weir_usage_record (
		tenant TEXT NOT NULL, id TEXT NOT NULL, at BIGINT NOT NULL,
		project TEXT NOT NULL, run TEXT NOT NULL, model TEXT NOT NULL,
		connection TEXT NOT NULL, payer TEXT NOT NULL,
		units BIGINT NOT NULL, duration BIGINT NOT NULL, cost BIGINT,
		PRIMARY KEY (tenant, id));
INSERT INTO "weir_usage_record" VALUES('acme','a',1898553600000000,'site','1','large','house','platform',10,1000000,60);
INSERT INTO "weir_usage_record" VALUES('acme','b',1898553600000000,'shop','2','small','theirs','tenant',10,1000000,NULL);
CREATE TABLE weir_usage_surge (
		audience TEXT NOT NULL, name TEXT NOT NULL, tenant TEXT NOT NULL, day BIGINT NOT NULL,
		PRIMARY KEY (audience, name, tenant));
INSERT INTO "weir_usage_surge" VALUES('platform','surge','acme',1898553600000000);
CREATE TABLE weir_usage_threshold (
		id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, name TEXT NOT NULL,
		tenant TEXT NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL, model TEXT NOT NULL,
		connection TEXT NOT NULL, payer TEXT NOT NULL,
		metric TEXT NOT NULL, period TEXT NOT NULL, level BIGINT NOT NULL,
		UNIQUE (owner, name));
INSERT INTO "weir_usage_threshold" VALUES(1,'','bill','','','','','','platform','spend','monthly',50);
INSERT INTO "weir_usage_threshold" VALUES(2,'acme','budget','acme','','','','','','spend','monthly',100);
CREATE INDEX weir_usage_record_at ON weir_usage_record (at);
CREATE INDEX weir_usage_record_tenant_at ON weir_usage_record (tenant, at);
CREATE INDEX weir_usage_record_run ON weir_usage_record (tenant, run, at);
CREATE INDEX weir_usage_threshold_tenant ON weir_usage_threshold (tenant);
CREATE INDEX weir_usage_alert_due ON weir_usage_alert (due, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('weir_usage_threshold',2);
INSERT INTO "sqlite_sequence" VALUES('weir_usage_alert',2);
COMMIT;
