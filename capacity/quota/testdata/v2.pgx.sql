-- Version 2 of the quota schema, as commit 19b3c46 wrote it. Never edit or regenerate it.
CREATE TABLE weir_quota_item (
    tenant text NOT NULL COLLATE pg_catalog."C",
    project text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    resource text NOT NULL COLLATE pg_catalog."C",
    amount bigint NOT NULL
);
CREATE TABLE weir_quota_platform (
    resource text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    tenant bigint NOT NULL,
    project bigint NOT NULL
);
CREATE TABLE weir_quota_scope (
    tenant text NOT NULL COLLATE pg_catalog."C",
    project text NOT NULL COLLATE pg_catalog."C",
    resource text NOT NULL COLLATE pg_catalog."C",
    used bigint NOT NULL,
    ceiling bigint
);
CREATE TABLE weir_schema (
    name text NOT NULL,
    version bigint NOT NULL
);
INSERT INTO weir_quota_item VALUES ('acme', 'site', 'a', 'storage_bytes', 10);
INSERT INTO weir_quota_item VALUES ('acme', 'site', 'a', 'documents', 1);
INSERT INTO weir_quota_item VALUES ('acme', 'site', 'b', 'storage_bytes', 20);
INSERT INTO weir_quota_platform VALUES ('storage_bytes', 3, 200, 70);
INSERT INTO weir_quota_platform VALUES ('documents', 3, 5, 0);
INSERT INTO weir_quota_scope VALUES ('acme', 'site', 'documents', 1, NULL);
INSERT INTO weir_quota_scope VALUES ('acme', '', 'documents', 1, NULL);
INSERT INTO weir_quota_scope VALUES ('acme', '', 'storage_bytes', 30, NULL);
INSERT INTO weir_quota_scope VALUES ('acme', 'site', 'storage_bytes', 30, 40);
INSERT INTO weir_schema VALUES ('quota', 2);
ALTER TABLE ONLY weir_quota_item
    ADD CONSTRAINT weir_quota_item_pkey PRIMARY KEY (tenant, project, id, resource);
ALTER TABLE ONLY weir_quota_platform
    ADD CONSTRAINT weir_quota_platform_pkey PRIMARY KEY (resource);
ALTER TABLE ONLY weir_quota_scope
    ADD CONSTRAINT weir_quota_scope_pkey PRIMARY KEY (tenant, project, resource);
ALTER TABLE ONLY weir_schema
    ADD CONSTRAINT weir_schema_pkey PRIMARY KEY (name);
