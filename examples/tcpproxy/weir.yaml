version: 1
tcp:
  idle_timeout: 1h
  limits:
    - {name: address, by: address, rate: 20/s, concurrency: 64}
    - {name: network, by: network, rate: 100/s, concurrency: 256}
    - {name: backend, by: global, concurrency: 1000}
