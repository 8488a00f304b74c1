version: 1
http:
  mode: enforce                      # shadow: count what would be refused, admit it
  keys: {max: 1048576, reserve: 16384, overflow_rows: 4096}
  trusted_proxies: [10.0.0.0/8]
  deny: [192.0.2.0/24]
  deny_files: [drop.txt]             # relative to this file
  max_body: 1MiB
  limits:                            # these replace the defaults; for none at all, no_defaults: true
    - {name: address, by: address, rate: 50/s, burst: 200, concurrency: 64}
    - {name: network, by: network, rate: 400/s, burst: 1600, reserve: 10%}
    - {name: site, by: network, ipv4_prefix: 20, ipv6_prefix: 48, rate: 1600/s, burst: 6400}
    - {name: server, by: global, concurrency: 2048, reserve: 10%}
  routes:
    - name: login
      match: ["POST /login"]         # net/http.ServeMux patterns; the most specific one wins
      limits:
        - {name: guesses, by: address, window: 5/m, charge: failure, concurrency: 4}
    - name: api
      match: ["/api/"]
      limits:
        - {name: per-key, by: identity.key, window: 60/m, plans: {pro: {window: 600/m}}}
    - {name: upload, match: ["PUT /api/files/"], max_body: 1GiB, use: [per-key]}   # the same budget
    - {name: renew, match: ["PUT /leases/{id}"], class: critical}
    - name: health
      match: ["GET /healthz"]
      class: isolated
      limits: [{name: probes, by: address, rate: 5/s, burst: 20}]
udp:
  max_datagram: 1400
  limits:
    - {name: address, by: address, rate: 200/s, burst: 400}
tcp:
  limits:
    - {name: address, by: address, rate: 20/s, concurrency: 64}
