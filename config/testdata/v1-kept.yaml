version: 1
udp:
  sessions: {keep_denied: true}
tcp:
  keep_denied: true
