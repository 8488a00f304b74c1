-- Version 2 of the quota schema, as commit 19b3c46 wrote it. Never edit or regenerate it.
BEGIN TRANSACTION;
CREATE TABLE weir_quota_item (
		tenant TEXT NOT NULL, project TEXT NOT NULL, id TEXT NOT NULL, resource TEXT NOT NULL,
		amount BIGINT NOT NULL,
		PRIMARY KEY (tenant, project, id, resource));
INSERT INTO "weir_quota_item" VALUES('acme','site','a','documents',1);
INSERT INTO "weir_quota_item" VALUES('acme','site','a','storage_bytes',10);
INSERT INTO "weir_quota_item" VALUES('acme','site','b','storage_bytes',20);
CREATE TABLE weir_quota_platform (
		resource TEXT PRIMARY KEY, version BIGINT NOT NULL, tenant BIGINT NOT NULL, project BIGINT NOT NULL);
INSERT INTO "weir_quota_platform" VALUES('storage_bytes',3,200,70);
INSERT INTO "weir_quota_platform" VALUES('documents',3,5,0);
CREATE TABLE weir_quota_scope (
		tenant TEXT NOT NULL, project TEXT NOT NULL, resource TEXT NOT NULL,
		used BIGINT NOT NULL, ceiling BIGINT,
		PRIMARY KEY (tenant, project, resource));
INSERT INTO "weir_quota_scope" VALUES('acme','site','documents',1,NULL);
INSERT INTO "weir_quota_scope" VALUES('acme','','documents',1,NULL);
INSERT INTO "weir_quota_scope" VALUES('acme','site','storage_bytes',30,40);
INSERT INTO "weir_quota_scope" VALUES('acme','','storage_bytes',30,NULL);
CREATE TABLE weir_schema (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO "weir_schema" VALUES('quota',2);
COMMIT;
