-- A database at version 1 of the usage schema. Never edit it: later versions must open it.
CREATE TABLE weir_schema (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO weir_schema VALUES ('usage', 1);
CREATE TABLE weir_usage_record (
	tenant TEXT NOT NULL, id TEXT NOT NULL, at BIGINT NOT NULL,
	project TEXT NOT NULL, run TEXT NOT NULL, model TEXT NOT NULL,
	connection TEXT NOT NULL, payer TEXT NOT NULL,
	units BIGINT NOT NULL, duration BIGINT NOT NULL, cost BIGINT,
	PRIMARY KEY (tenant, id));
CREATE INDEX weir_usage_record_at ON weir_usage_record (at);
CREATE INDEX weir_usage_record_tenant_at ON weir_usage_record (tenant, at);
CREATE INDEX weir_usage_record_run ON weir_usage_record (tenant, run, at);
CREATE TABLE weir_usage_threshold (
	id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, name TEXT NOT NULL,
	tenant TEXT NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL, model TEXT NOT NULL,
	connection TEXT NOT NULL, payer TEXT NOT NULL,
	metric TEXT NOT NULL, period TEXT NOT NULL, level BIGINT NOT NULL,
	UNIQUE (owner, name));
CREATE INDEX weir_usage_threshold_tenant ON weir_usage_threshold (tenant);
CREATE TABLE weir_usage_meter (
	threshold BIGINT NOT NULL, start BIGINT NOT NULL, total BIGINT NOT NULL,
	PRIMARY KEY (threshold, start));
CREATE TABLE weir_usage_alert (
	id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, name TEXT NOT NULL,
	tenant TEXT NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL, model TEXT NOT NULL,
	connection TEXT NOT NULL, payer TEXT NOT NULL,
	metric TEXT NOT NULL, period TEXT NOT NULL, level BIGINT NOT NULL,
	start BIGINT NOT NULL, observed BIGINT NOT NULL, raised BIGINT NOT NULL, due BIGINT NOT NULL);
CREATE INDEX weir_usage_alert_due ON weir_usage_alert (due, id);
INSERT INTO weir_usage_record VALUES
	('acme', 'a', 1898553600000000, 'site', '1', 'large', 'house', 'platform', 10, 1000000, 60),
	('acme', 'b', 1898553600000000, 'shop', '2', 'small', 'theirs', 'tenant', 10, 1000000, NULL);
INSERT INTO weir_usage_threshold (owner, name, tenant, project, run, model, connection, payer, metric, period, level) VALUES
	('', 'bill', '', '', '', '', '', 'platform', 'spend', 'monthly', 50),
	('acme', 'budget', 'acme', '', '', '', '', '', 'spend', 'monthly', 100);
INSERT INTO weir_usage_meter VALUES (1, 1898553600000000, 60), (2, 1898553600000000, 60);
INSERT INTO weir_usage_alert (owner, name, tenant, project, run, model, connection, payer, metric, period, level, start, observed, raised, due) VALUES
	('', 'bill', '', '', '', '', '', 'platform', 'spend', 'monthly', 50, 1898553600000000, 60, 1898553600000000, 0);
