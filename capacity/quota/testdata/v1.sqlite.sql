-- A database at version 1 of the quota schema. Never edit it: later versions must open it.
CREATE TABLE weir_schema (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO weir_schema VALUES ('quota', 1);
CREATE TABLE weir_quota_item (
	tenant TEXT NOT NULL, project TEXT NOT NULL, id TEXT NOT NULL, resource TEXT NOT NULL,
	amount BIGINT NOT NULL,
	PRIMARY KEY (tenant, project, id, resource));
CREATE TABLE weir_quota_scope (
	tenant TEXT NOT NULL, project TEXT NOT NULL, resource TEXT NOT NULL,
	used BIGINT NOT NULL, ceiling BIGINT,
	PRIMARY KEY (tenant, project, resource));
INSERT INTO weir_quota_item VALUES
	('acme', 'site', 'a', 'documents', 1), ('acme', 'site', 'a', 'storage_bytes', 10), ('acme', 'site', 'b', 'storage_bytes', 20);
INSERT INTO weir_quota_scope VALUES
	('acme', '', 'documents', 1, NULL), ('acme', '', 'storage_bytes', 30, NULL),
	('acme', 'site', 'documents', 1, NULL), ('acme', 'site', 'storage_bytes', 30, 40);
