version: 1
state_file: weir.state
http:
  trust_priority_from: [10.0.4.0/24]
  routes:
    - {name: apart, match: [/open], inherit: false}
grpc:
  routes:
    - {name: apart, match: [/shop.Open/Ask], inherit: false}
