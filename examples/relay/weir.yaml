version: 1
udp:
  max_datagram: 1200
  workers: 1   # the handler never blocks, and one worker keeps datagrams in order
  sessions: {open: on_verify, max: 10000, idle: 30s, end_banned: true}
  limits:
    - {name: strangers, by: address, for: unverified, rate: 100/s}
    - {name: all-strangers, by: global, for: unverified, rate: 20000/s}
    - {name: player, by: session, for: verified, rate: 200/s, ban: 1m}
    - {name: player-bytes, by: session, for: verified, rate: 128KiB/s, unit: bytes}
    - {name: household, by: address, for: verified, rate: 5000/s}
    - {name: server, by: global, rate: 100000/s, reserve: 20%}
  operations:
    - {name: hello, match: [{text: H}], min_datagram: 17}
    - {name: join, match: [{text: J}], min_datagram: 37, max_datagram: 37}
    - {name: data, match: [{text: D}], min_datagram: 17, from: verified}
    - {name: bye, match: [{text: B}], min_datagram: 17, from: verified, class: critical}
