version: 1
state_file: weir.state
http:
  trust_priority_from: [10.0.4.0/24]
