version: 1
http:
  trust_priority_from: [10.0.4.0/24]
