# Version 1 of the format, with every key. It must load, and mean the same, in
# every release: add to it, but change nothing in it.
version: 1
http:
  mode: shadow
  strict: true
  keys: {max: 500_000, reserve: none, overflow_rows: 1024, when_full: overflow}
  allow: [10.0.0.0/8, "2001:db8:1::/48"]
  allow_files: [office.txt]
  deny: [192.0.2.5-192.0.2.9]
  deny_files: [drop.txt]
  exempt: [10.1.0.0/16]
  countries: {allow: [NO, SE], deny: [AQ], private: allow, unknown: deny}
  sniff_errors: allow
  no_defaults: true
  trusted_proxies: [10.0.0.1]
  trust_unix_socket: true
  client_header: X-Client
  client_header_format: list
  proxy_hops: 2
  max_body: 64KiB
  body_timeout: 1m30s
  failure_statuses: [401, 5xx]
  quota_headers: [x-ratelimit, ietf-draft-11]
  cors_origins: ["https://app.example"]
  limits:
    - &address {name: address, by: address, rate: 50/s, burst: 200, concurrency: 64, reserve: 10%, ban: 1d, mode: enforce}
    - {<<: *address, name: site, by: network, ipv4_prefix: none, ipv6_prefix: 48, reserve: 16}
  routes:
    - name: api
      match: ["/api/", "GET api.example/{id}"]
      class: critical
      cost: 2
      allow: [10.2.0.0/16]
      stay_open: true
      max_body: none
      body_timeout: none
      failure_statuses: [4xx]
      limits:
        - {name: guesses, by: address, window: 5/10m, charge: failure}
        - {name: per-key, by: identity.key, window: 60/m, scope: shared, outage: closed, plans: {pro: {window: 600/m}}}
        - {name: per-user, by: identity.user, rate: 5/s, burst: 10, concurrency: 2, plans: {v1.5: {rate: 9/s, burst: 18, concurrency: 4}}}
    - {name: files, match: ["PUT /files/"], use: [per-key]}
    - {preset: webhook, match: ["POST /hook"]}
    - {name: alive, match: ["GET /healthz"], class: isolated, cache_status: true}
    - {name: browsers, preflight: true}
udp:
  min_datagram: 4
  max_datagram: 1400
  receive_buffer: 8MiB
  no_socket_filter: true
  workers: 8
  backlog: 256
  sessions: {max: 4096, per_address: 4, per_network: none, rate: 100/s, idle: 3m, unverified_idle: 2s, amplification: 2}
  limits:
    - {name: strangers, by: global, rate: 1000/s, for: unverified}
  operations:
    - name: hello
      match: [{offset: 1, hex: "01 00", mask: "ff 0f"}]
      first: [{offset: 4, text: WEIR}]
      min_first: 148
      min_datagram: 32
      max_datagram: 1KiB
      from: anybody
      idle: 30s
      cost: 3
      allow: [10.0.0.0/8]
      limits: [{name: hellos, by: address, rate: 10/s}]
    - {name: data, from: verified, class: isolated, use: [hellos], stay_open: true}
tcp:
  keys: {when_full: refuse}
  accept_rate: 5000/s
  accept_burst: 500
  trusted_proxies: [10.0.0.2]
  trust_unix_socket: true
  proxy_timeout: 3s
  peek_timeout: 500ms
  first_bytes: ["SSH-2.0-", "hex:1603"]
  max_pending: 128
  idle_timeout: none
