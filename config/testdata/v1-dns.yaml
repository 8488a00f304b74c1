version: 1
dns:
  responses_per_second: 5
  nxdomains_per_second: none
  bytes_per_second: 64KiB
  window: 5s
  slip: 1
  ipv4_prefix: 28
  ipv6_prefix: 48
  exempt: [192.0.2.53]
  keys: {max: 100000}
